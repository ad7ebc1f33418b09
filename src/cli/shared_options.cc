#include "shared_options.h"
#include "help_text.h"

namespace weightcast::cli {

void add_rank_options(CLI::App& app, GroupOptions& group) {
  const Section forming(app, "Forming a group");
  forming.value("--rank", "R", "This process's number, from 0, if you start each member yourself",
                count_to(group.rank, 0));
  forming.value("--world-size", "N", "The number of members", count_to(group.world_size, 1));
  forming.value("--coordinator", "HOST[:PORT]",
                "Rank 0's address (default port: 29700, or chosen from the launcher's job)",
                store_in(group.coordinator));
  forming.flag("--alone", group.alone, "Ignore the launcher, and run as a group of one");
}

void add_locality_option(const Section& section, GroupOptions& group) {
  section.value("--locality", "PATH",
                "This node's place in the network, largest part first: pod2/rack7",
                store_in(group.locality));
}

void add_forming_options(CLI::App& app, GroupOptions& group) {
  const Section forming(app, "Forming a group");
  forming.values("--hosts", "LIST",
                 "Start a member on each of these hosts over ssh: a,b,gpu[01-16]",
                 [&](const auto& text) {
                   std::ranges::move(parse_host_list(text), std::back_inserter(group.hosts));
                 });
  forming.values("--hostfile", "FILE", "Like --hosts, with the hosts listed in a file",
                 [&](const auto& text) { add_host_file(group, text); });
  forming.value("--rsh", "CMD", "Use 'CMD HOST COMMAND' in place of ssh", store_in(group.rsh));
  forming.value("--local", "N", "Start N members on this machine; rank R writes to DST/R",
                count_to(group.local, 1));
  add_rank_options(app, group);
  add_locality_option(forming, group);
  forming.value("--min-members", "N",
                "Start without the rest if N members have joined by --join-timeout",
                count_to(group.min_members, 1));
}

void add_access_options(CLI::App& app, GroupOptions& group) {
  const Section network(app, "Network and access");
  network.values("--interface", "LIST", "Interfaces or subnets that may carry data",
                 append_items_to(group.interfaces));
  network.value("--token-file", "FILE", kTokenHelp, store_in(group.token_file));
  network.flag("--no-auth", group.no_auth, "Do not ask for the token; every member must pass this");
  network.flag("--tls", group.tls, "Encrypt all traffic between members, and to agents");
  Section(app, "Time limits")
      .value("--peer-timeout", "S",
             "Give up on a member or a disk that is silent for S seconds (default: 60)",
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
                "Where the status server listens (default: 127.0.0.1:28029)",
                store_in(group.status_address));
  const Section limits(app, "Time limits");
  limits.value("--join-timeout", "S",
               "How long to wait for all members to join (default: 600 seconds)",
               parse_to(group.join_timeout, parse_seconds));
}

void add_timeout_option(CLI::App& app, std::optional<Seconds>& timeout) {
  Section(app, "Time limits")
      .value("--timeout", "S", "Fail if the whole command takes longer (default: no limit)",
             parse_to(timeout, parse_seconds));
}

void add_file_options(CLI::App& app, Operation operation, TransferOptions& options) {
  const Section files(app, "Files");
  if (operation == Operation::broadcast || operation == Operation::gather) {
    files.value("--root", "R",
                operation == Operation::gather ? "The rank that gets the files (default: 0)"
                                               : "The rank that has the files (default: 0)",
                count_to(options.root, 0));
  }
  files.values("--include", "GLOB", "Send only the files that match; may be repeated",
               append_to(options.include));
  files.values("--exclude", "GLOB", "Leave out the files that match; may be repeated",
               append_to(options.exclude));
  files.flag("--dry-run", options.dry_run, "Show what would move, and change nothing");
  files.flag("--delete", options.delete_extra, "Remove files from DST that are not in the source");
  files.values("--reuse", "DIR", "A folder with an earlier version; only the differences are sent",
               append_to(options.reuse));
  files.value("--link", "PATH", "When DST is complete, point this symbolic link at it",
              store_in(options.link));
  files.value("--keep", "N",
              "Keep the newest N folders that --link has pointed at, and remove older ones",
              count_to(options.keep, 1));
  if (operation == Operation::all_gather || operation == Operation::gather) {
    files.choice(
        "--on-conflict", std::vector{OnConflict::error, OnConflict::first},
        "If members have different files at one path: fail (default), or use the lowest rank's",
        options.on_conflict);
    files.flag("--require-all", options.require_all,
               "Fail without changing anything if a member's SRC is missing or empty");
  }
  if (operation == Operation::pull) {
    files.value("--via", "HOST[:PORT]", "Get the files from the cluster cache, through this agent",
                store_in(options.via));
    files.flag("--request-payer", options.request_payer,
               "Accept the charges of an S3 Requester Pays bucket");
  }
  Section(app, "Forming a group")
      .value("--call-id", "NAME",
             "A name for this transfer; only members that give the same name can join it",
             store_in(options.call_id));
}

void add_transport_options(CLI::App& app, Transport& transport, std::vector<std::string>& cards,
                           std::optional<int>* gpu) {
  const Section section(app, "Speed and memory");
  std::vector choices{Transport::automatic, Transport::tcp, Transport::rdma};
  if (gpu != nullptr) choices.push_back(Transport::nccl);
  section.choice("--transport", choices,
                 "How to send the bytes (default: auto, which is RDMA where it works, else TCP)",
                 transport);
  section.values("--rdma-device", "LIST", "The RDMA devices to use (default: all that work)",
                 append_items_to(cards));
  if (gpu == nullptr) return;
  section.value("--gpu", "N",
                "The GPU for NCCL (default: a different one for each member on a host)",
                count_to(*gpu, 0));
}

void add_compress_option(CLI::App& app, Compression& compress) {
  Section(app, "Speed and memory")
      .choice("--compress",
              std::vector{Compression::automatic, Compression::always, Compression::never},
              "Compress on the network, without loss (default: auto, only while that is faster)",
              compress);
}

void add_rate_options(CLI::App& app, TransferOptions& options) {
  add_compress_option(app, options.compress);
  Section(app, "Speed and memory")
      .value("--limit-rate", "RATE",
             "The most that each member sends, and receives, per second: 50M, 400Mbit",
             parse_to(options.limit_rate, parse_rate));
}

void add_speed_options(CLI::App& app, TransferOptions& options) {
  add_rate_options(app, options);
  const Section speed(app, "Speed and memory");
  speed.value("--chunk-size", "SIZE",
              "The largest piece in which a file is sent and checked; at least 4K",
              parse_to(options.chunk_size, parse_size));
  speed.value("--buffers", "N",
              "The most disk operations, peers and streams in use at once; lower it to save memory",
              count_to(options.buffers, 1));
  speed.value("--streams", "N",
              "Parallel connections to each peer, 1 to 64 (default: chosen automatically)",
              count_to(options.streams, 1));
  speed.choice(
      "--direct-io", std::vector{DirectIo::automatic, DirectIo::always, DirectIo::never},
      "Bypass the page cache when writing (default: auto, if the files would not fit in it)",
      options.direct_io);
  app.add_flag_callback(
         "--no-sync", [&] { options.sync = false; },
         "Do not flush files to the disk; a power cut may then damage them")
      ->group("Speed and memory");
}

void add_measuring_options(CLI::App& app, TransferOptions& options, bool with_bench_mode) {
  const Section section(app, "Measuring");
  section.value("--trace", "FILE",
                "Have rank 0 write a timeline of all members to FILE, for Perfetto",
                store_in(options.trace));
  if (!with_bench_mode) return;
  section.choice(
      "--bench-mode", std::vector{BenchMode::sender, BenchMode::receiver, BenchMode::memory},
      "Measure without the senders' disks, the receivers' disks, or both; changes no file",
      options.bench_mode);
}

void add_output_options(CLI::App& app, Output& output, const std::string& json_help) {
  const Section section(app, "Output");
  section.flag("--json", output.json, json_help);
  section.flag("-q,--quiet", output.quiet, "Print only errors");
  section.flag("-v,--verbose", output.verbose, "Also print who joins, and who receives from whom");
  section.flag("--allow-partial", output.allow_partial,
               "Exit with 0, and not 3, if only other members failed");
}

}  // namespace weightcast::cli
