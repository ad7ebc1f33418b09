#pragma once

#include <mutex>
#include <set>

#include "cache/cache_pull.h"
#include "origin/exports.h"
#include "origin/remote.h"

namespace weightcast {

// Thread-safe.
struct AgentCounts {
  ServingCounts own;  // over our own protocol
  std::atomic<std::uint64_t> http_requests = 0;
  std::atomic<std::uint64_t> http_refusals = 0;
  std::atomic<std::uint64_t> http_bytes = 0;
  std::atomic<std::uint64_t> turned_away = 0;
  std::atomic<std::uint64_t> connections = 0;
};

// The pulls that go through the cache, each shared by its connections. One is kept for a while
// after its last, since a caller lists on one connection and then reads on others. Thread-safe.
class RecentPulls {
 public:
  std::shared_ptr<CachePull> find(std::uint64_t call);
  // Returns the one that is kept, which may have been added meanwhile.
  std::shared_ptr<CachePull> add(std::uint64_t call, std::shared_ptr<CachePull> pull);
  // Every few seconds. It forgets those that were idle at the last call too.
  void expire();

 private:
  struct Recent {
    std::shared_ptr<CachePull> pull;
    bool was_idle = false;
  };

  std::mutex mutex_;
  std::map<std::uint64_t, Recent> pulls_;
};

// All that the threads of an agent's connections use. One that is stuck in a dead mount outlives
// the Agent. Thread-safe.
class AgentService : Pinned {
 public:
  // Throws Failure.
  explicit AgentService(const AgentOptions& options);

  void log(LogLevel level, const std::string& text);
  // A caller that keeps trying, or a scan of the port, must not fill the log.
  void log_sparingly(LogLevel level, const std::string& text);
  void log_refusal(const std::string& caller, std::string_view why);
  void stop();

  const Exports exports;
  const bool open;  // to callers without the token
  const Seconds peer_timeout;
  Transports transports;
  AgentCounts counts;
  std::atomic<std::uint64_t> strangers = 0;  // the connections that speak HTTP
  IoWatchdog watchdog;
  std::unique_ptr<ClusterCache> cache;  // null if it keeps none
  RecentPulls pulls;

 private:
  std::mutex mutex_;  // for the rest
  std::set<std::string> said_;
  Clock::time_point said_since_;
  std::function<void(LogLevel, std::string_view)> on_log_;
};

}  // namespace weightcast
