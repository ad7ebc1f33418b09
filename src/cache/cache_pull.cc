#include "cache/cache_pull.h"

#include "origin/sources.h"

namespace weightcast {
namespace {

constexpr std::size_t kMostFilesAhead = 16;
// Each has two open files, and tells where its bytes have come from.
constexpr std::size_t kMostLeasesOfPull = 256;
// A file that is fetched ahead takes its share of the link, and is copied only afterwards. So it
// starts only when the caller is within this of it, or within a second at its rate.
constexpr std::uint64_t kFewestBytesAhead = 4 << 20;
constexpr std::uint64_t kSmallestFileWorthSharing = 64 << 10;

}  // namespace

CachePull::CachePull(ClusterCache& cache, const std::string& source, const msg::UseCache& use,
                     const CallerRights& rights, const std::function<void(std::string)>& warn,
                     const WaitLimits& wait)
    : cache_(cache) {
  const Selection selection{use.include, use.exclude, warn};
  source_ = cache.resolver.resolve(source, rights, selection, wait);
  const Listing& listing = *source_.listing;
  if (source_.address) {
    source_.require_access(wait);
    const HubTree tree{*source_.address, listing.version, listing.files, {}, true};
    catalog_ = catalog_of_tree(tree, selection, without_secrets(source));
    if (use.as_hub_cache) catalog_ = lay_out_as_cache(catalog_, tree, listing.source);
  } else {
    catalog_ = std::exchange(source_.catalog, std::nullopt).value_or(Catalog());
  }
  if (!source_.stale.empty()) warn(source_.stale);

  std::unordered_map<std::string_view, std::size_t> by_key;
  for (std::size_t file = 0; file < listing.files.size(); ++file)
    by_key.emplace(listing.files[file].pin.key, file);
  for (const Pin& pin : catalog_.replicas.front().pins) {
    const auto file =
        pin.size > 0 && pin.access != Pin::Access::literal ? by_key.find(pin.key) : by_key.end();
    if (file != by_key.end() && places_.emplace(file->first, files_.size()).second)
      files_.push_back(file->second);
  }
  cache.disk.objects()->require_room(objects());
}

std::set<ObjectId> CachePull::objects() const {
  std::set<ObjectId> ids;
  for (const std::size_t file : files_) ids.insert(source_.listing->objects[file]);
  return ids;
}

std::shared_ptr<void> CachePull::begin_reading() {
  const std::scoped_lock lock(mutex_);
  ++readers_;
  return {nullptr, [this](void*) {
            const std::scoped_lock ending(mutex_);
            if (--readers_ == 0) leases_.clear();
          }};
}

ClusterCache::Lease CachePull::lease_around(std::size_t at, std::uint64_t end) {
  const auto size_at = [&](std::size_t place) {
    return source_.listing->objects[files_[place]].size;
  };
  const std::scoped_lock lock(mutex_);
  const auto lease = [&](std::size_t place) {
    const auto known = leases_.find(place);
    if (known != leases_.end() && !known->second.object->has_failed()) return known->second;
    return leases_[place] = cache_.open(source_, files_[place]);
  };
  ClusterCache::Lease wanted = lease(at);
  const auto rate = static_cast<std::uint64_t>(
      static_cast<double>(bytes_read_) / std::max(Seconds(Clock::now() - began_).count(), 1.0));
  std::uint64_t distance = size_at(at) - end;
  for (std::size_t next = at + 1; next < std::min(files_.size(), at + 1 + kMostFilesAhead) &&
                                  distance < std::max(kFewestBytesAhead, rate);
       distance += size_at(next++)) {
    // If it fails, it does so again when its turn has come.
    try {
      if (!leases_.contains(next)) lease(next);
    } catch (const Failure&) {
      break;
    }
  }
  while (leases_.size() > kMostLeasesOfPull) leases_.erase(leases_.begin());
  return wanted;
}

msg::CacheReceipt CachePull::read(const Pin& pin, std::uint64_t offset, std::uint64_t length,
                                  const std::function<void(std::span<const char>)>& take,
                                  const WaitLimits& wait) {
  const auto place = places_.find(pin.key);
  if (place == places_.end() || source_.listing->files[files_[place->second]].pin != pin)
    fail_replaced(source_.listing->source);
  if (offset > pin.size || length > pin.size - offset)
    fail_protocol("an impossible range was asked for");
  ClusterCache::Lease lease = lease_around(place->second, offset + length);
  msg::CacheReceipt receipt{cache_.read(source_, lease, offset, length, take, wait)};
  if (offset + length == pin.size && pin.size >= kSmallestFileWorthSharing)
    receipt.copies = {{pin.key, cache_.disk.path() + "/" + ObjectStore::path_of(lease.object->id)}};
  const std::scoped_lock lock(mutex_);
  bytes_read_ += length;
  return receipt;
}

}  // namespace weightcast
