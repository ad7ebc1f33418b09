#pragma once

#include <unordered_map>

#include "cache/cluster_cache.h"

namespace weightcast {

// One caller's reading of many files through the cache. It has them fetched in order, each as the
// one before it ends, whichever the caller's streams ask for. So the nodes that pull one model keep
// in step, and small files cost no wait each. Thread-safe. Its calls block, and throw Failure.
class CachePull : Pinned {
 public:
  // Lists the source, and sees to it that the caller may have it and that it fits the cache.
  CachePull(ClusterCache& cache, const std::string& source, const msg::UseCache& use,
            const CallerRights& rights, const std::function<void(std::string)>& warn,
            const WaitLimits& wait);

  // Once.
  Catalog take_catalog() { return std::move(catalog_); }
  [[nodiscard]] const Resolved& source() const { return source_; }
  // In the order of the catalog, as places in the listing.
  [[nodiscard]] const std::vector<std::size_t>& files() const { return files_; }
  [[nodiscard]] std::set<ObjectId> objects() const;

  // The files that are being read, and those around them, are not evicted while one of these lives.
  [[nodiscard]] std::shared_ptr<void> begin_reading();
  // Throws Failure (source_changed) for a pin that is not in the catalog.
  msg::CacheReceipt read(const Pin& pin, std::uint64_t offset, std::uint64_t length,
                         const std::function<void(std::span<const char>)>& take,
                         const WaitLimits& wait);

 private:
  // With the mutex.
  ClusterCache::Lease open(std::size_t place);
  [[nodiscard]] bool has_room_for_next() const;
  void open_ahead();

  ClusterCache::Lease await_turn(std::size_t place, const WaitLimits& wait);

  ClusterCache& cache_;
  Resolved source_;
  Catalog catalog_;
  std::vector<std::size_t> files_;
  std::unordered_map<std::string_view, std::size_t> places_;  // in `files_`, by key
  Clock::time_point began_ = Clock::now();
  std::mutex mutex_;                  // for the rest
  std::uint64_t bytes_to_fetch_ = 0;  // of the files that it has opened
  std::size_t next_ = 0;              // the place after the last that it has opened
  std::size_t furthest_read_ = 0;
  std::multiset<std::size_t> waiting_;  // places that a caller wants, and whose turn has not come
  int readers_ = 0;
  std::map<std::size_t, ClusterCache::Lease> leases_;  // by place
};

}  // namespace weightcast
