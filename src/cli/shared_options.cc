#include "shared_options.h"
#include "help_text.h"

namespace weightcast::cli {

void add_rank_options(CLI::App& app, GroupOptions& group) {
  const Section forming(app, "Forming a group");
  forming.value("--rank", "R", "This member's rank, if you start each one yourself",
                count_to(group.rank, 0));
  forming.value("--world-size", "N", "The number of members", count_to(group.world_size, 1));
  forming.value("--coordinator", "HOST[:PORT]",
                "Where rank 0 is; the port is 29700, or derived from the job",
                store_in(group.coordinator));
  forming.flag("--alone", group.alone, "Ignore the launcher, and be a group of one");
}

void add_locality_option(const Section& section, GroupOptions& group) {
  section.value("--locality", "PATH", "Where this member stands, widest part first: pod2/rack7",
                store_in(group.locality));
}

void add_forming_options(CLI::App& app, GroupOptions& group) {
  const Section forming(app, "Forming a group");
  forming.values("--hosts", "LIST", "Start a member on each over ssh: a,b,gpu[01-16]",
                 [&](const auto& text) {
                   std::ranges::move(parse_host_list(text), std::back_inserter(group.hosts));
                 });
  forming.values("--hostfile", "FILE", "The same, from a file",
                 [&](const auto& text) { add_host_file(group, text); });
  forming.value("--rsh", "CMD", "Use 'CMD HOST COMMAND' in place of ssh", store_in(group.rsh));
  forming.value("--local", "N", "Start N members on this machine; rank R writes to DST/R",
                count_to(group.local, 1));
  add_rank_options(app, group);
  add_locality_option(forming, group);
  forming.value("--min-members", "N", "Go ahead if this many have joined by --join-timeout",
                count_to(group.min_members, 1));
}

void add_access_options(CLI::App& app, GroupOptions& group) {
  const Section network(app, "Network and access");
  network.values("--interface", "LIST", "Interfaces or subnets that may carry data",
                 append_items_to(group.interfaces));
  network.value("--token-file", "FILE", kTokenHelp, store_in(group.token_file));
  network.flag("--no-auth", group.no_auth, "Accept connections without the token");
  network.flag("--tls", group.tls, "Encrypt what passes between members, and to agents");
  Section(app, "Time limits")
      .value("--peer-timeout", "S", "Silence after which a member counts as dead (60)",
             parse_to(group.peer_timeout, parse_seconds));
}

void add_port_range_option(CLI::App& app, GroupOptions& group) {
  Section(app, "Network and access")
      .value("--port-range", "FIRST-LAST", "Ports that members may listen on",
             parse_to(group.port_range, parse_port_range));
}

void add_connection_options(CLI::App& app, GroupOptions& group) {
  add_access_options(app, group);
  add_port_range_option(app, group);
  const Section network(app, "Network and access");
  network.value("--status-address", "IP[:PORT]",
                "Where the status server listens (127.0.0.1:28029)",
                store_in(group.status_address));
  const Section limits(app, "Time limits");
  limits.value("--join-timeout", "S", "Limit on forming the group (600)",
               parse_to(group.join_timeout, parse_seconds));
}

void add_timeout_option(CLI::App& app, std::optional<Seconds>& timeout) {
  Section(app, "Time limits")
      .value("--timeout", "S", "Limit on the whole job (none)", parse_to(timeout, parse_seconds));
}

void add_file_options(CLI::App& app, Operation operation, TransferOptions& options) {
  const Section files(app, "Files");
  if (operation == Operation::broadcast || operation == Operation::gather) {
    files.value("--root", "R",
                operation == Operation::gather ? "The rank that gets the files (0)"
                                               : "The rank that has the files (0)",
                count_to(options.root, 0));
  }
  files.values("--include", "GLOB", "Send only what matches; may be repeated",
               append_to(options.include));
  files.values("--exclude", "GLOB", "Leave out what matches; may be repeated",
               append_to(options.exclude));
  files.flag("--dry-run", options.dry_run, "Show what would move, and change nothing");
  files.flag("--delete", options.delete_extra, "Remove files of DST that the source lacks");
  files.values("--reuse", "DIR", "An earlier version: only what differs from it travels",
               append_to(options.reuse));
  files.value("--link", "PATH", "Once DST is complete, point this link at it",
              store_in(options.link));
  files.value("--keep", "N", "Then remove all but the newest N folders that --link has pointed at",
              count_to(options.keep, 1));
  if (operation == Operation::all_gather || operation == Operation::gather) {
    files.choice("--on-conflict", std::vector{OnConflict::error, OnConflict::first},
                 "Where members differ at one path: fail, or take the lowest rank's",
                 options.on_conflict);
    files.flag("--require-all", options.require_all,
               "Fail, and publish nothing, if a member's SRC is missing or empty");
  }
  if (operation == Operation::pull) {
    files.value("--via", "HOST[:PORT]", "Ask this agent's cache in place of the origin",
                store_in(options.via));
    files.flag("--request-payer", options.request_payer,
               "Accept the charges of an S3 bucket whose requester pays");
  }
  Section(app, "Forming a group")
      .value("--call-id", "NAME", "Names this call of a script; only members that give it join",
             store_in(options.call_id));
}

void add_transport_options(CLI::App& app, Transport& transport, std::vector<std::string>& cards,
                           std::optional<int>* gpu) {
  const Section section(app, "Speed and memory");
  std::vector choices{Transport::automatic, Transport::tcp, Transport::rdma};
  if (gpu != nullptr) choices.push_back(Transport::nccl);
  section.choice("--transport", choices,
                 "What carries the bytes; auto is RDMA where it works, else TCP", transport);
  section.values("--rdma-device", "LIST", "The cards to use (all that work)",
                 append_items_to(cards));
  if (gpu == nullptr) return;
  section.value("--gpu", "N", "The GPU for NCCL (a host's members take one each)",
                count_to(*gpu, 0));
}

void add_compress_option(CLI::App& app, Compression& compress) {
  Section(app, "Speed and memory")
      .choice("--compress",
              std::vector{Compression::automatic, Compression::always, Compression::never},
              "Lossless, on the wire; auto does it only while that is faster", compress);
}

void add_rate_options(CLI::App& app, TransferOptions& options) {
  add_compress_option(app, options.compress);
  Section(app, "Speed and memory")
      .value("--limit-rate", "RATE", "At most this much a second, in each direction: 50M, 400Mbit",
             parse_to(options.limit_rate, parse_rate));
}

void add_speed_options(CLI::App& app, TransferOptions& options) {
  add_rate_options(app, options);
  const Section speed(app, "Speed and memory");
  speed.value("--chunk-size", "SIZE", "An upper bound on a chunk",
              parse_to(options.chunk_size, parse_size));
  speed.value("--buffers", "N", "An upper bound on disk jobs, peers and streams at one time",
              count_to(options.buffers, 1));
  speed.value("--streams", "N",
              "Streams from each peer (one a card, and more as the CPU needs them)",
              count_to(options.streams, 1));
  speed.choice("--direct-io", std::vector{DirectIo::automatic, DirectIo::always, DirectIo::never},
               "Write past the page cache; auto does if the files would not fit in it",
               options.direct_io);
  app.add_flag_callback(
         "--no-sync", [&] { options.sync = false; }, "Do not wait for the disk before publishing")
      ->group("Speed and memory");
}

void add_measuring_options(CLI::App& app, TransferOptions& options, bool with_bench_mode) {
  const Section section(app, "Measuring");
  section.value("--trace", "FILE", "Rank 0 writes all members' timeline there, for Perfetto",
                store_in(options.trace));
  if (!with_bench_mode) return;
  section.choice("--bench-mode",
                 std::vector{BenchMode::sender, BenchMode::receiver, BenchMode::memory},
                 "Change no file, and leave out the sources' disks, the receivers', or both",
                 options.bench_mode);
}

void add_output_options(CLI::App& app, Output& output, const std::string& json_help) {
  const Section section(app, "Output");
  section.flag("--json", output.json, json_help);
  section.flag("-q,--quiet", output.quiet, "Print only errors");
  section.flag("-v,--verbose", output.verbose, "Say who joins and who takes from whom");
  section.flag("--allow-partial", output.allow_partial, "Exit 0 where the status would be 3");
}

}  // namespace weightcast::cli
