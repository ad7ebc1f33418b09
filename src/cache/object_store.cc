#include "cache/object_store.h"

#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr const char* kPartSuffix = ".part";
constexpr const char* kRecordSuffix = ".digests";
constexpr std::uint64_t kDiskBlock = 4096;
// Each eviction looks at every object, so it frees this part of the cache if small files allow.
constexpr std::uint64_t kPartsFreedAtOnce = 64;

std::uint64_t in_blocks(std::uint64_t bytes) {
  return (bytes + kDiskBlock - 1) / kDiskBlock * kDiskBlock;
}

// The last block is for its names, its links and its line in a listing.
std::uint64_t charge_for(const ObjectId& id) {
  const std::uint64_t chunks = (id.size / granularity_of(id).chunk_bytes) + 1;
  return in_blocks(id.size) + in_blocks(chunks * CachedObject::kRecordBytesPerChunk) + kDiskBlock;
}

std::optional<ObjectId> parse_object_name(std::string_view name) {
  constexpr std::size_t kDigits = 16;
  name = name.substr(0, name.find('.'));
  if (name.find('-') != 2 * kDigits) return std::nullopt;
  const auto high = parse_unsigned(name.substr(0, kDigits), 16);
  const auto low = parse_unsigned(name.substr(kDigits, kDigits), 16);
  const auto size = parse_unsigned(name.substr((2 * kDigits) + 1));
  if (!high || !low || !size || *size > limits::kTotalBytes) return std::nullopt;
  return ObjectId{*high, *low, *size};
}

}  // namespace

std::string ObjectStore::path_of(const ObjectId& id) {
  return fmt::format("objects/{:016x}{:016x}-{}", id.high, id.low, id.size);
}

ObjectStore::ObjectStore(std::shared_ptr<const CacheFolder> folder, std::uint64_t size,
                         Handlers handlers)
    : folder_(std::move(folder)), size_(size), handlers_(std::move(handlers)) {
  for (const std::string& name : root_.names("objects")) {
    const auto id = parse_object_name(name);
    if (!id) continue;
    const auto [slot, is_new] = slots_.try_emplace(*id);
    if (is_new) counts_.bytes += charge_for(*id);
    if (name.find('.') == std::string::npos) slot->second.whole = true;
  }
}

bool ObjectStore::holds(const ObjectId& id) const {
  const std::scoped_lock lock(mutex_);
  const auto slot = slots_.find(id);
  return slot != slots_.end() && slot->second.whole;
}

bool ObjectStore::holds_content(const ObjectId& id) const {
  const std::scoped_lock lock(mutex_);
  const auto slot = slots_.lower_bound({id.high, id.low});
  return slot != slots_.end() && slot->first.high == id.high && slot->first.low == id.low &&
         slot->second.whole;
}

void ObjectStore::charge(std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t before = other_bytes_;
  other_bytes_ = static_cast<std::uint64_t>(
      std::max<std::int64_t>(static_cast<std::int64_t>(before) + bytes, 0));
  counts_.bytes = counts_.bytes - before + other_bytes_;
}

void ObjectStore::note_spoiled(const ObjectId& id) {
  constexpr std::size_t kMostSpoiled = 1024;
  const std::scoped_lock lock(mutex_);
  spoiled_.push_back(id);
  if (spoiled_.size() > kMostSpoiled) spoiled_.pop_front();
}

bool ObjectStore::was_spoiled(const ObjectId& id) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(spoiled_, id) > 0;
}

bool ObjectStore::has_any(const ObjectId& id) const {
  const std::scoped_lock lock(mutex_);
  return slots_.contains(id);
}

ObjectStore::Counts ObjectStore::counts() const {
  const std::scoped_lock lock(mutex_);
  Counts counts = counts_;
  counts.objects = slots_.size();
  return counts;
}

void ObjectStore::set_pinned(std::set<ObjectId> ids) {
  const std::scoped_lock lock(mutex_);
  pinned_ = std::move(ids);
}

std::uint64_t ObjectStore::capacity() const {
  const FreeSpace disk = root_.free_space();
  if (disk.capacity == 0) return size_ == 0 ? UINT64_MAX : size_;
  const std::uint64_t within_reach = counts().bytes + disk.bytes;
  return size_ == 0 ? within_reach - std::min(within_reach, disk.capacity / 10)
                    : std::min(size_, within_reach);
}

std::shared_ptr<CachedObject> ObjectStore::in_use(const ObjectId& id) const {
  const std::scoped_lock lock(mutex_);
  const auto slot = slots_.find(id);
  return slot == slots_.end() ? nullptr : slot->second.user.lock();
}

std::shared_ptr<CachedObject> ObjectStore::adopt(const ObjectId& id, File content, File record,
                                                 bool whole) {
  auto object = std::make_shared<CachedObject>(
      id, std::move(content), std::move(record), whole,
      [weak = weak_from_this()](CachedObject& damaged, const Error& error) {
        if (const auto self = weak.lock()) self->discard(damaged, error);
      });
  const std::scoped_lock lock(mutex_);
  slots_.at(id).user = object;
  return object;
}

std::shared_ptr<CachedObject> ObjectStore::open_held(const ObjectId& id, bool counts_as_use) {
  const std::scoped_lock changing(changing_);
  return open_whole(id, counts_as_use);
}

std::shared_ptr<CachedObject> ObjectStore::open_whole(const ObjectId& id, bool counts_as_use) {
  if (!holds(id)) return nullptr;
  const std::string path = path_of(id);
  auto object = in_use(id);
  if (!object || object->has_failed()) {
    auto content = root_.open_if_there(path, Links::stop);
    auto record = root_.open_if_there(path + kRecordSuffix, Links::stop);
    if (!content || !record || content->status().size != id.size) {
      erase_damaged(id, make_error(ErrorCode::corrupt,
                                   "the cached file is cut short, or a part of it is gone",
                                   "it is fetched again"));
      return nullptr;
    }
    object = adopt(id, std::move(*content), std::move(*record), true);
  }
  if (!counts_as_use) return object;
  const std::int64_t now = wall_time_ns();
  root_.set_mtime(path + kRecordSuffix, now);
  const std::scoped_lock lock(mutex_);
  slots_.at(id).used_ns = now;
  return object;
}

std::shared_ptr<CachedObject> ObjectStore::open_part(const ObjectId& id) {
  const bool is_new = !has_any(id);
  if (is_new) make_room(charge_for(id));
  {
    const std::scoped_lock lock(mutex_);
    if (is_new) counts_.bytes += charge_for(id);
    slots_[id].used_ns = wall_time_ns();
  }
  const std::string part = path_of(id) + kPartSuffix;
  try {
    // A crash may have come between making it read-only and renaming it.
    if (root_.status(part, Links::stop)) root_.set_mode(part, 0600);
    File content = root_.open_to_write(part, true, true);
    content.allocate_up_to(id.size);
    content.resize(id.size);
    return adopt(id, std::move(content),
                 root_.open_to_write(path_of(id) + kRecordSuffix, true, true), false);
  } catch (const Failure&) {
    if (is_new) erase(id);
    throw;
  }
}

ObjectStore::Opened ObjectStore::open(const ObjectId& id) {
  const std::scoped_lock changing(changing_);
  if (auto object = open_whole(id, true)) return {std::move(object)};
  if (auto object = in_use(id); object && !object->has_failed()) return {std::move(object)};
  return {open_part(id), true};
}

void ObjectStore::commit(CachedObject& object) {
  object.sync();
  {
    const std::scoped_lock changing(changing_);
    if (in_use(object.id).get() != &object)
      fail(ErrorCode::cancelled, "it is being fetched anew", "");
    const std::string path = path_of(object.id);
    root_.set_mode(path + kPartSuffix, 0444);
    root_.rename(path + kPartSuffix, root_, path);
    const std::scoped_lock lock(mutex_);
    slots_.at(object.id).whole = true;
  }
  // If a power cut undoes the renaming, the next fetch finds every chunk in the part.
  object.set_whole();
}

void ObjectStore::discard(CachedObject& object, const Error& why) {
  const std::scoped_lock changing(changing_);
  if (!object.is_whole()) note_spoiled(object.id);
  object.set_failed(why);
  if (in_use(object.id).get() == &object) erase_damaged(object.id, why);
}

void ObjectStore::erase_damaged(const ObjectId& id, Error why) {
  erase(id);
  handlers_.on_removed();
  why.path = root_.path(path_of(id));
  handlers_.on_damage(why);
  const std::scoped_lock lock(mutex_);
  ++counts_.damaged;
}

void ObjectStore::erase(const ObjectId& id) {
  {
    const std::scoped_lock lock(mutex_);
    if (slots_.erase(id) > 0) counts_.bytes -= charge_for(id);
  }
  for (const char* suffix : {"", kPartSuffix, kRecordSuffix})
    root_.remove(path_of(id) + suffix, false);
}

std::vector<ObjectId> ObjectStore::evictable_by_age() {
  std::vector<std::pair<std::int64_t, ObjectId>> aged;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, slot] : slots_) {
      if (slot.user.expired() && !pinned_.contains(id)) aged.emplace_back(slot.used_ns, id);
    }
  }
  for (auto& [used_ns, id] : aged) {
    if (used_ns != 0) continue;
    used_ns = root_.status(path_of(id) + kRecordSuffix, Links::stop).value_or(Status{}).mtime_ns;
    const std::scoped_lock lock(mutex_);
    slots_.at(id).used_ns = std::max(slots_.at(id).used_ns, used_ns);
  }
  std::ranges::sort(aged);
  std::vector<ObjectId> ids(aged.size());
  std::ranges::transform(aged, ids.begin(), [](const auto& item) { return item.second; });
  return ids;
}

void ObjectStore::fail_no_room(std::uint64_t needed, std::uint64_t fixed, const char* as) const {
  const std::uint64_t most = capacity();
  const bool is_disk = size_ == 0 || most < size_;
  throw NoRoom({.code = ErrorCode::destination,
                .cause = fmt::format(
                    "it needs {}, and the cache at {} may hold {}{}{}", format_size(needed),
                    root_.path(), format_size(most), is_disk ? " for lack of disk space" : "",
                    fixed > 0 ? fmt::format(", of which {} is {}", format_size(fixed), as) : ""),
                .remedy = fmt::format(
                    "{}{}", is_disk ? "free some of that disk" : "raise the agent's --cache-size",
                    fixed > 0 ? ", or see 'weightcast cache list'" : "")});
}

void ObjectStore::make_room(std::uint64_t bytes) {
  const std::uint64_t most = capacity();
  const std::uint64_t held = counts().bytes;
  if (held + bytes <= most) return;
  const std::vector<ObjectId> victims = evictable_by_age();
  std::uint64_t fixed = [&] {
    const std::scoped_lock lock(mutex_);
    return counts_.bytes - other_bytes_;
  }();
  for (const ObjectId& id : victims) fixed -= charge_for(id);
  if (bytes > 0 && fixed + bytes > most) fail_no_room(bytes, fixed, "pinned or in use");
  const std::uint64_t least = held + bytes - most;
  std::uint64_t freed = 0;
  for (const ObjectId& id : victims) {
    if (freed >= least && freed + charge_for(id) > most / kPartsFreedAtOnce) break;
    erase(id);
    freed += charge_for(id);
    const std::scoped_lock lock(mutex_);
    ++counts_.evictions;
  }
  handlers_.on_removed();
}

void ObjectStore::reserve(std::uint64_t bytes) {
  const std::scoped_lock changing(changing_);
  make_room(bytes);
}

void ObjectStore::require_room(const std::set<ObjectId>& ids) {
  std::uint64_t needed = 0;
  std::uint64_t pinned = 0;
  bool lacks_any = false;
  {
    const std::scoped_lock lock(mutex_);
    for (const ObjectId& id : pinned_) pinned += ids.contains(id) ? 0 : charge_for(id);
    for (const ObjectId& id : ids) {
      needed += charge_for(id);
      lacks_any = lacks_any || !slots_.contains(id);
    }
  }
  if (lacks_any && needed + pinned > capacity()) fail_no_room(needed, pinned, "pinned");
  // So that its first files do not evict its last.
  const std::int64_t now = wall_time_ns();
  const std::scoped_lock lock(mutex_);
  for (const ObjectId& id : ids) {
    if (const auto slot = slots_.find(id); slot != slots_.end()) slot->second.used_ns = now;
  }
}

std::uint64_t ObjectStore::remove(const std::set<ObjectId>& ids) {
  const std::scoped_lock changing(changing_);
  const std::uint64_t before = counts().bytes;
  for (const ObjectId& id : evictable_by_age()) {
    if (ids.contains(id)) erase(id);
  }
  handlers_.on_removed();
  return before - counts().bytes;
}

}  // namespace weightcast
