// The cache's objects/ folder. NAME is an ObjectId, as 32 hexadecimal digits, "-" and the size.
//
//   NAME           a whole file that has been checked, which is read-only
//   NAME.part      in its place, one that is arriving or was interrupted
//   NAME.digests   for each chunk, its digest as two little-endian numbers, low first, or zeros.
//                  Its time is that of the last use
//
// So a start reads only the names, and there is no index that a crash could tear.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "cache/cache_folder.h"
#include "cache/cached_object.h"

namespace weightcast {

// Keeps the objects within the cache's size. Thread-safe. Its calls block and throw Failure, unless
// they say otherwise.
class ObjectStore : public std::enable_shared_from_this<ObjectStore> {
 public:
  struct Handlers {
    // Objects are gone, and so must their other names be before the room is used.
    std::function<void()> on_removed;
    std::function<void(const Error&)> on_damage;
  };
  struct Counts {
    std::uint64_t bytes = 0;  // as charged
    std::uint64_t objects = 0;
    std::uint64_t evictions = 0;
    std::uint64_t damaged = 0;
  };
  // There is no room for something. Nothing has been evicted for it.
  struct NoRoom : Failure {
    using Failure::Failure;
  };

  // A `size` of 0 leaves a tenth of the disk free.
  ObjectStore(std::shared_ptr<const CacheFolder> folder, std::uint64_t size, Handlers handlers);

  // An object is not evicted while the result lives.
  struct Opened {
    std::shared_ptr<CachedObject> object;
    bool must_be_fetched = false;  // by this caller, who is to call commit() or fail it
  };
  Opened open(const ObjectId& id);
  // Null unless it is whole.
  std::shared_ptr<CachedObject> open_held(const ObjectId& id, bool counts_as_use);
  // Every chunk has been written, and the whole is right.
  void commit(CachedObject& object);
  // Its bytes are wrong.
  void discard(CachedObject& object, const Error& why);

  // Throws NoRoom unless these fit beside what is pinned. They then count as used just now.
  void require_room(const std::set<ObjectId>& ids);
  // Evicts until so many more bytes fit, of which the cache then keeps account with charge().
  void reserve(std::uint64_t bytes);
  // Those that are neither pinned nor in use. Returns the bytes that it has freed.
  std::uint64_t remove(const std::set<ObjectId>& ids);
  [[nodiscard]] std::uint64_t capacity() const;
  [[nodiscard]] static std::string path_of(const ObjectId& id);

  // These do not block.
  void set_pinned(std::set<ObjectId> ids);
  // For what else the cache keeps, which goes when its objects do.
  void charge(std::int64_t bytes);
  // A caller may have been given wrong bytes of it, before they could be checked.
  void note_spoiled(const ObjectId& id);
  [[nodiscard]] bool was_spoiled(const ObjectId& id) const;
  [[nodiscard]] bool holds(const ObjectId& id) const;
  // Of whatever size.
  [[nodiscard]] bool holds_content(const ObjectId& id) const;
  // Or a part of it.
  [[nodiscard]] bool has_any(const ObjectId& id) const;
  [[nodiscard]] Counts counts() const;

 private:
  struct Slot {
    bool whole = false;
    std::int64_t used_ns = 0;  // 0 until it is looked up
    std::weak_ptr<CachedObject> user;
  };

  std::shared_ptr<CachedObject> open_whole(const ObjectId& id, bool counts_as_use);
  std::shared_ptr<CachedObject> open_part(const ObjectId& id);
  std::shared_ptr<CachedObject> adopt(const ObjectId& id, File content, File record, bool whole);
  [[nodiscard]] std::shared_ptr<CachedObject> in_use(const ObjectId& id) const;
  [[nodiscard]] std::vector<ObjectId> evictable_by_age();
  void make_room(std::uint64_t bytes);
  [[noreturn]] void fail_no_room(std::uint64_t needed, std::uint64_t fixed, const char* as) const;
  void erase(const ObjectId& id);
  void erase_damaged(const ObjectId& id, Error why);

  const std::shared_ptr<const CacheFolder> folder_;
  const Directory& root_ = folder_->root();
  const std::uint64_t size_;
  const Handlers handlers_;
  std::mutex changing_;  // held while names are opened, made or removed. It is taken first
  // For the rest. It is never held over I/O, since the event loop takes it.
  mutable std::mutex mutex_;
  std::map<ObjectId, Slot> slots_;
  std::set<ObjectId> pinned_;
  std::deque<ObjectId> spoiled_;
  Counts counts_;
  std::uint64_t other_bytes_ = 0;  // the part of its bytes that is no object's
};

}  // namespace weightcast
