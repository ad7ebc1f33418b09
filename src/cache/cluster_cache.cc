#include "cache/cluster_cache.h"

#include <future>

namespace weightcast {
namespace {

// They outlast their callers, and each has a few open files.
constexpr long kMostFetches = 2048;
constexpr int kMostRepairsInOneRead = 2;

std::uint64_t& share_of(Provenance& provenance, CachedObject::Source source) {
  if (source == CachedObject::Source::origin) return provenance.origin;
  return source == CachedObject::Source::peer ? provenance.peers : provenance.cache;
}

}  // namespace

ClusterCache::Lease ClusterCache::open(const Resolved& source, std::size_t file) {
  const Listing& listing = *source.listing;
  if (fetches_.use_count() > kMostFetches && !disk.objects()->has_any(listing.objects[file]))
    throw ObjectStore::NoRoom(make_error(
        ErrorCode::limit, fmt::format("the agent is fetching {} files already", kMostFetches),
        "ask again later"));
  const auto [object, must_be_fetched] = disk.objects()->open(listing.objects[file]);
  Lease lease{file, object, object->is_whole()};
  try {
    disk.keep(source.listing, source.is_public);
    if (must_be_fetched) {
      reach_swarm_([order = SwarmHost::Order{object, disk.find_base(listing, file), source.origin,
                                             listing.files[file], fetches_}](SwarmHost& swarm) {
        swarm.fetch(order);
      });
    }
    if (object->is_whole()) disk.show(listing, file);
  } catch (const std::exception&) {
    if (must_be_fetched) object->set_failed(current_error());
    throw;
  }
  const std::scoped_lock lock(counting_);
  ++(lease.was_held ? counts_.hits : counts_.misses);
  return lease;
}

Provenance ClusterCache::read(const Resolved& source, Lease& lease, std::uint64_t offset,
                              std::uint64_t length,
                              const std::function<void(std::span<const char>)>& take,
                              const WaitLimits& wait) {
  const std::uint32_t chunk_bytes = lease.object->layout.granularity().chunk_bytes;
  std::vector<char> buffer(std::min<std::uint64_t>(chunk_bytes, lease.object->id.size));
  Provenance provenance;
  for (int repairs = 0; length > 0;) {
    const auto chunk = static_cast<ChunkId>(offset / chunk_bytes);
    std::span<const char> bytes;
    auto from = CachedObject::Source::disk;
    try {
      if (const auto came_from = lease.object->await(chunk, wait); !lease.was_held)
        from = came_from;
      const auto using_disk = wait.watchdog.use_disk();
      bytes = lease.object->read(chunk, buffer);
    } catch (const Failure& failure) {
      // Only what was read from a checked file is sure to go with the bytes of another fetch.
      if (failure.error().code != ErrorCode::corrupt || !lease.object->is_whole() ||
          ++repairs > kMostRepairsInOneRead)
        throw;
      lease = open(source, lease.file);
      continue;
    }
    if (chunk + 1 == lease.object->layout.chunk_count() && !lease.was_held)
      disk.show(*source.listing, lease.file);
    bytes = bytes.subspan(offset % chunk_bytes);
    bytes = bytes.first(std::min<std::uint64_t>(bytes.size(), length));
    share_of(provenance, from) += bytes.size();
    {
      const std::scoped_lock lock(counting_);
      share_of(counts_.served, from) += bytes.size();
    }
    take(bytes);
    offset += bytes.size();
    length -= bytes.size();
  }
  return provenance;
}

template <class Answer, class Ask>
Answer ClusterCache::ask_swarm(const WaitLimits& wait, const Ask& ask) const {
  const auto promise = std::make_shared<std::promise<Answer>>();
  std::future<Answer> answer = promise->get_future();
  reach_swarm_([promise, ask](SwarmHost& swarm) {
    ask(swarm.node(), [promise](const Answer& found) { promise->set_value(found); });
  });
  for (Stopwatch waited; answer.wait_for(WaitLimits::kCheckPeriod) != std::future_status::ready;
       wait.check()) {
    if (waited.lap() > wait.silence)
      fail(ErrorCode::timeout, "the agents have not yet chosen one of them to coordinate",
           "see the agent's log");
  }
  return answer.get();
}

std::vector<Peer> ClusterCache::agents(const WaitLimits& wait) const {
  return ask_swarm<std::vector<Peer>>(
      wait, [](SwarmNode& node, const auto& answer) { node.member().take_census(answer); });
}

ClusterCache::Counts ClusterCache::counts(const WaitLimits& wait) const {
  auto counts = ask_swarm<Counts>(wait, [](SwarmNode& node, const auto& answer) {
    answer({.swarm = node.member().counters(),
            .agents = node.member().agents(),
            .is_tracker = node.is_tracker()});
  });
  counts.disk = disk.objects()->counts();
  counts.capacity = disk.objects()->capacity();
  const std::scoped_lock lock(counting_);
  counts.hits = counts_.hits;
  counts.misses = counts_.misses;
  counts.served = counts_.served;
  return counts;
}

}  // namespace weightcast
