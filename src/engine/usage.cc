#include "engine/usage.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/fail.h"
#include "control/terms.h"
#include "core/limits.h"
#include "engine/timeline.h"
#include "origin/sources.h"
#include "transport/transports.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// HOST:DIR/NAME or USER@HOST:PATH, as scp and rsync take them. A name such as llama:7b is a
// folder's.
bool names_a_host(const std::string& path) {
  const std::string first = path.substr(0, path.find('/'));
  const std::size_t colon = first.find(':');
  if (colon == std::string::npos) return false;
  const bool starts_a_path = first != path && first.find_first_of("0123456789", colon) != colon + 1;
  return (first.ends_with(':') || first.ends_with(":~") || first.find('@') < colon ||
          starts_a_path) &&
         ::access(first.c_str(), F_OK) != 0;
}

void require_local(const std::string& path, std::string_view role, const char* remedy_for_url) {
  if (is_url(path)) {
    fail_at(ErrorCode::usage, without_secrets(path),
            fmt::format("{} must be a path, and not a URL", role), remedy_for_url);
  }
  if (names_a_host(path)) {
    fail_at(ErrorCode::usage, path, fmt::format("{} must be a path, without a host", role),
            "name the hosts with --hosts, or read from one with 'pull weightcast://HOST/PATH'; "
            "write ./ before a folder that really has this name");
  }
}

void require_local_paths(const Transfer& transfer) {
  const char* const no_upload = "weightcast does not upload, so give a folder on the members";
  if (transfer.operation != Operation::pull) {
    require_local(transfer.source, fmt::format("the source of {}", to_string(transfer.operation)),
                  "fetch it with 'weightcast pull SOURCE DST'");
  } else if (!is_url(transfer.source)) {
    require_local(transfer.source, "this source", "");
  }
  require_local(transfer.destination, "the destination", no_upload);
  require_local(transfer.options.link, "--link", no_upload);
  for (const std::string& folder : transfer.options.reuse)
    require_local(folder, "--reuse", "give it to 'pull' as one more source");
}

}  // namespace

void check_transfer(const Transfer& transfer, const Membership& membership) {
  const TransferOptions& options = transfer.options;
  const auto require = [](bool holds, const std::string& cause, const char* remedy) {
    if (!holds) fail(ErrorCode::usage, cause, remedy);
  };
  require(!transfer.source.empty(), "the source is an empty string", "name a file or a folder");
  for (const auto& texts :
       {std::vector{transfer.source, transfer.destination, options.link, options.trace,
                    options.call_id},
        transfer.replicas, options.reuse, options.include, options.exclude, options.rdma_devices}) {
    for (const std::string& text : texts) {
      require(text.find('\0') == std::string::npos,
              fmt::format("'{}' holds a NUL byte", without_secrets(text)), "no path can");
    }
  }
  require(options.root >= 0 && std::cmp_less(options.root, membership.size),
          fmt::format("there is no rank {} in a group of {}", options.root, membership.size),
          "give --root a rank from 0 to the world size minus one");
  const bool pulls = transfer.operation == Operation::pull;
  require(pulls || (transfer.replicas.empty() && !options.hf_cache),
          "only a pull has several sources, or fills a Hugging Face cache", "use pull");
  require(!options.require_all || transfer.operation == Operation::all_gather ||
              transfer.operation == Operation::gather,
          "--require-all is for all-gather and gather", "leave it out");
  require_local_paths(transfer);
  require(std::ranges::count(transfer.replicas, "") == 0, "a source is an empty string",
          "leave it out");
  require(!pulls || options.hf_cache || !transfer.destination.empty(), "a pull needs a destination",
          "give a folder after the sources, or pass --hf-cache");
  require(!options.hf_cache || (!options.delete_extra && options.link.empty()),
          "--delete and --link do not go with --hf-cache, which holds other revisions too",
          "leave them out, or give a destination");
  require(!options.keep || !options.link.empty(),
          "--keep needs --link, whose earlier folders it removes",
          "give --link, or leave --keep out");
  require(options.keep.value_or(1) >= 1, "--keep must be 1 or more", "1 keeps only the new folder");
  require(!membership.local || !transfer.destination.empty() || options.hf_cache,
          "--local needs a destination", "give one, and rank R writes to DST/R");
  require(options.chunk_size == 0 || options.chunk_size >= limits::kSmallestChunk,
          fmt::format("--chunk-size is below the minimum, {}", format_size(limits::kSmallestChunk)),
          "raise it or leave it out");
  require(options.transport != Transport::nccl || suits_nccl(transfer.operation),
          fmt::format("NCCL cannot carry a {}", to_string(transfer.operation)),
          "use it for broadcast or all-gather, or give --transport auto");
  if (membership.credentials.tls) require_encryptable(options.transport);
  require(options.gpu.value_or(0) >= 0, "--gpu is below 0", "give a GPU's number, from 0");
  require(options.bench_mode == BenchMode::none || (!pulls && !options.dry_run),
          "--bench-mode goes with neither a pull nor --dry-run", "leave it out");
  require(options.streams <= limits::kStreams,
          fmt::format("--streams is above {}", limits::kStreams), "lower it");
  if (membership.rank == 0 && !options.trace.empty()) Timeline::check_path(transfer);
  require(!options.timeout || *options.timeout > Seconds(0), "--timeout is not above 0",
          "give it in seconds, or leave it out");
}

}  // namespace weightcast
