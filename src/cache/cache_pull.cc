#include "cache/cache_pull.h"

#include <numeric>

#include "origin/sources.h"

namespace weightcast {
namespace {

constexpr std::size_t kMostFilesAhead = 16;
// Each has two open files, and tells where its bytes have come from.
constexpr std::size_t kMostLeasesOfPull = 64;
// The next file starts when so little is left of those before it, in bytes or in time.
constexpr double kFewestBytesLeft = 2 << 20;
constexpr double kSecondsLeft = 0.15;
// In bytes a second. Each file is hashed by one core, so a faster link takes several at once.
constexpr double kSlowestHashing = 400e6;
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

ClusterCache::Lease CachePull::open(std::size_t place) {
  const ClusterCache::Lease lease = leases_[place] = cache_.open(source_, files_[place]);
  bytes_to_fetch_ += lease.object->missing();
  if (place == next_ || !lease.was_held) next_ = std::max(next_, place + 1);
  while (leases_.size() > kMostLeasesOfPull) leases_.erase(leases_.begin());
  return lease;
}

bool CachePull::has_room_for_next() const {
  std::vector<double> missing;
  missing.reserve(leases_.size());
  for (const auto& [place, lease] : leases_)
    missing.push_back(static_cast<double>(lease.object->missing()));
  const double rate =
      (static_cast<double>(bytes_to_fetch_) - std::reduce(missing.begin(), missing.end())) /
      std::max(Seconds(Clock::now() - began_).count(), kSecondsLeft);
  std::ranges::sort(missing, std::greater<>());
  const auto beside_it =
      std::min(static_cast<std::ptrdiff_t>(rate / kSlowestHashing), std::ssize(missing));
  return std::reduce(missing.begin() + beside_it, missing.end()) <
         std::max(kFewestBytesLeft, kSecondsLeft * rate);
}

// Not while a caller waits for a later file, since it may have those in between already.
void CachePull::open_ahead() try {
  while (waiting_.empty() &&
         next_ < std::min(files_.size(), furthest_read_ + 1 + kMostFilesAhead) &&
         has_room_for_next()) {
    if (!leases_.contains(next_))
      open(next_);
    else
      ++next_;
  }
} catch (const Failure&) {
  ++next_;  // it fails again when it is asked for
}

ClusterCache::Lease CachePull::await_turn(std::size_t place, const WaitLimits& wait) {
  std::unique_lock lock(mutex_);
  furthest_read_ = std::max(furthest_read_, place);
  const auto is_open = [&] {
    return leases_.contains(place) && !leases_.at(place).object->has_failed();
  };
  const auto is_due = [&] {
    return place < next_ || cache_.disk.objects()->holds(source_.listing->objects[files_[place]]) ||
           ((waiting_.empty() || place <= *waiting_.begin()) && has_room_for_next());
  };
  while (!is_open() && !is_due()) {
    const auto waiter = waiting_.insert(place);
    const std::shared_ptr<void> leave(nullptr, [&](void*) {
      lock.lock();
      waiting_.erase(waiter);
    });
    lock.unlock();
    wait.sleep_until(Clock::now() + std::chrono::milliseconds(5));
  }
  const ClusterCache::Lease lease = is_open() ? leases_.at(place) : open(place);
  open_ahead();
  return lease;
}

msg::CacheReceipt CachePull::read(const Pin& pin, std::uint64_t offset, std::uint64_t length,
                                  const std::function<void(std::span<const char>)>& take,
                                  const WaitLimits& wait) {
  const auto place = places_.find(pin.key);
  if (place == places_.end() || source_.listing->files[files_[place->second]].pin != pin)
    fail_replaced(source_.listing->source);
  if (offset > pin.size || length > pin.size - offset)
    fail_protocol("an impossible range was asked for");
  ClusterCache::Lease lease = await_turn(place->second, wait);
  Clock::time_point looked_ahead = Clock::now();
  const auto look_ahead = [&] {
    if (Clock::now() - looked_ahead < WaitLimits::kCheckPeriod) return;
    looked_ahead = Clock::now();
    const std::scoped_lock lock(mutex_);
    open_ahead();
  };
  const auto take_and_look = [&](std::span<const char> bytes) {
    take(bytes);
    look_ahead();
  };
  const WaitLimits looking{wait.silence, wait.watchdog, [&] {
                             wait.check();
                             look_ahead();
                           }};
  msg::CacheReceipt receipt{cache_.read(source_, lease, offset, length, take_and_look, looking)};
  if (offset + length == pin.size && pin.size >= kSmallestFileWorthSharing)
    receipt.copies = {{pin.key, cache_.disk.path() + "/" + ObjectStore::path_of(lease.object->id)}};
  return receipt;
}

}  // namespace weightcast
