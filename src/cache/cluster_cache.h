#pragma once

#include "cache/resolver.h"
#include "cache/swarm_host.h"

namespace weightcast {

// An agent's cache, as the threads that answer its callers use it. Thread-safe. Its calls block,
// and throw Failure.
class ClusterCache : Pinned {
 public:
  // Runs a task on the loop, unless the agent has ended.
  using ReachSwarm = std::function<void(std::function<void(SwarmHost&)>)>;

  // One file for one caller. It is not evicted while this lives.
  struct Lease {
    std::size_t file = 0;  // of the listing
    std::shared_ptr<CachedObject> object;
    bool was_held = false;
  };
  struct Counts {
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;
    Provenance served;
    ObjectStore::Counts disk;
    std::uint64_t capacity = 0;
    msg::Counters swarm;
    std::uint32_t agents = 0;
    bool is_tracker = false;
  };

  ClusterCache(const AgentOptions& options, const Log& log)
      : disk(options.cache, options.cache_size, log), resolver(AllowList(options.allow), disk) {}

  // Once, before any other call.
  void attach(ReachSwarm reach) { reach_swarm_ = std::move(reach); }

  // Of a file that is not empty. Begins to fetch it, unless it is held or on its way. That goes on
  // without the caller. Throws ObjectStore::NoRoom too.
  Lease open(const Resolved& source, std::size_t file);
  // Gives the bytes in order, each as soon as it has come. If the file proves damaged, it is
  // fetched again and `lease` is renewed.
  Provenance read(const Resolved& source, Lease& lease, std::uint64_t offset, std::uint64_t length,
                  const std::function<void(std::span<const char>)>& take, const WaitLimits& wait);

  std::vector<Peer> agents(const WaitLimits& wait) const;
  Counts counts(const WaitLimits& wait) const;

  DiskCache disk;
  Resolver resolver;

 private:
  template <class Answer, class Ask>
  Answer ask_swarm(const WaitLimits& wait, const Ask& ask) const;

  ReachSwarm reach_swarm_;
  const std::shared_ptr<void> fetches_ = std::make_shared<int>();  // each holds a copy
  mutable std::mutex counting_;
  Counts counts_;
};

}  // namespace weightcast
