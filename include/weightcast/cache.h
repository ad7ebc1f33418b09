// Managing the cluster cache, which agents with `AgentOptions::cache` keep.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weightcast/options.h"

namespace weightcast {

// `warm` fetches ahead of need. `pin` does that too, and spares the files from eviction.
enum class CacheAction : std::uint8_t { list, warm, pin, unpin, remove };

std::string_view to_string(CacheAction action);

struct CacheOptions {
  CacheAction action = CacheAction::list;
  std::string source;  // as for a pull. `list` needs none
  // For `warm` and `pin`, as in TransferOptions.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool request_payer = false;

  std::string via;         // HOST[:PORT] of an agent. If empty, WEIGHTCAST_VIA, or else this host
  bool all_peers = false;  // at every agent that it works with, too

  // As in GroupOptions.
  std::string token;
  std::string token_file;
  bool no_auth = false;
  bool tls = false;

  // Called from any thread, one at a time. The text is safe to print.
  std::function<void(LogLevel, std::string_view)> on_log;
  Cancellation cancellation;
};

// One version of a source, of which an agent holds at least one file.
struct CachedSource {
  std::string source;
  std::string revision;  // the commit, for hf://
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t files_held = 0;
  std::uint64_t bytes_held = 0;
  bool pinned = false;
};

// What one agent has answered.
struct CacheReport {
  std::string host;
  std::uint64_t capacity = 0;
  std::uint64_t bytes_held = 0;       // on its disk, in all
  std::vector<CachedSource> sources;  // afterwards: all, or the versions of `source`
  Provenance fetched;                 // by `warm` and `pin`
  std::uint64_t bytes_removed = 0;
  std::optional<Error> error;
};

// Blocks, and gives a report for each agent. Throws Failure for wrong options, and if the agent at
// `via` cannot name its peers.
std::vector<CacheReport> manage_cache(const CacheOptions& options);

}  // namespace weightcast
