#pragma once

#include "base/scheduler.h"
#include "cache/hub_view.h"
#include "cache/object_store.h"
#include "weightcast/cache.h"

namespace weightcast {

using Log = std::function<void(LogLevel, const std::string&)>;

// All that one agent keeps on its disk, with the objects, their listings and the Hub's view of them
// in step. Thread-safe. Its calls block, and throw Failure.
class DiskCache : Pinned {
 public:
  DiskCache(const std::string& folder, std::uint64_t size, Log log);

  // What a crash, or a lower size, has left to do.
  void tidy_up();

  // The Hub has answered so. `branch` is empty for a commit.
  void note_answer(const ListingPtr& listing, const std::string& branch, bool is_public);
  void note_private(const std::string& source);
  // The listing at which a branch, a tag or a commit was last seen, if the repository was public
  // then. A branch may take over the start of the address's path.
  [[nodiscard]] ListingPtr last_public(HubAddress& address);

  // Has the listing outlast this process, for as long as one of its objects does. One must be open.
  void keep(const ListingPtr& listing, bool is_public);
  // After that, for a file whose object is whole and open.
  void show(const Listing& listing, std::size_t file);
  // The same file in an earlier version, if one is held.
  std::shared_ptr<CachedObject> find_base(const Listing& listing, std::size_t file);

  // Adds to what is pinned of it, and keeps the listing.
  void pin(const ListingPtr& listing, std::set<ObjectId> ids, bool is_public);
  void unpin(const Listing& listing);
  // Of the source as a user types it: all its versions, unless it names one. All, if it is empty.
  std::vector<ListingPtr> versions_of(const std::string& source);
  [[nodiscard]] CachedSource describe(const Listing& listing) const;
  // But for the objects that another version has too. Returns the bytes that it has freed.
  std::uint64_t remove(const std::vector<ListingPtr>& versions);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::shared_ptr<ObjectStore>& objects() const { return objects_; }
  ListingStore& listings() { return listings_; }

 private:
  void prune();
  void write_refs(const Listing& listing);
  void store(const ListingPtr& listing, bool is_public);
  void forget_oldest_for(std::uint64_t bytes);
  void forget(const Listing& listing);
  void set_public(const std::string& source, bool is_public);
  // The view only serves those that read it, so its failures are no caller's.
  void change_view(const Listing& listing, const Task& change) const;

  const Log log_;
  const std::shared_ptr<const CacheFolder> folder_;
  const std::string path_ = folder_->root().path();
  ListingStore listings_{folder_};
  HubView view_{folder_};
  std::shared_ptr<ObjectStore> objects_;
  // For changes to the listings and the view. The ObjectStore's own lock is taken first.
  std::mutex mutex_;
  // By source and branch, the commit that the Hub last named, unless the view has that.
  std::map<std::pair<std::string, std::string>, std::string> unwritten_refs_;
};

}  // namespace weightcast
