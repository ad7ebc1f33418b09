// The cache's sources/ folder. Each source has a folder, named by 32 digits of its SHA-256:
//
//   VERSION.files   a Listing
//   VERSION.pin     the ObjectIds of it that are pinned
//   public          an empty file, if the Hub gave this repository to anyone when it was last asked
//
// The first two are encoded as in wire/protobuf.h, and end in 8 bytes of that encoding's hash.
#pragma once

#include <list>
#include <mutex>
#include <set>

#include "cache/cache_folder.h"
#include "core/object_id.h"
#include "origin/flat_listing.h"

namespace weightcast {

// The files of one version of a source. It holds no secret. Immutable.
struct Listing {
  std::string source;             // for the Hub, the repository
  std::string version;            // for the Hub the commit, and otherwise a hash of the objects
  std::string description;        // the Hub's, of the commit
  std::vector<ListedFile> files;  // by path
  std::vector<ObjectId> objects;  // by file

  [[nodiscard]] std::optional<std::size_t> find(std::string_view path) const;
};

using ListingPtr = std::shared_ptr<const Listing>;

// Thread-safe. Its calls block, and throw Failure. A damaged file counts as missing.
class ListingStore {
 public:
  explicit ListingStore(std::shared_ptr<const CacheFolder> folder) : folder_(std::move(folder)) {}

  // Null if it is neither in memory nor on the disk.
  ListingPtr find(const std::string& source, const std::string& version);
  // In memory, for a while.
  void remember(ListingPtr listing);
  [[nodiscard]] bool is_stored(const Listing& listing) const;
  void store(const Listing& listing);
  void remove(const Listing& listing);
  [[nodiscard]] std::int64_t stored_at(const Listing& listing) const;  // in nanoseconds
  // Of its file, and of each listing's.
  [[nodiscard]] std::uint64_t stored_bytes(const Listing& listing) const;
  [[nodiscard]] std::vector<std::uint64_t> stored_sizes() const;
  // Those on the disk: of one source and newest first, or of all, one source after another.
  [[nodiscard]] std::vector<std::string> versions(const std::string& source) const;
  void for_each(const std::function<void(const ListingPtr&)>& visit);

  // For a source that has a stored listing.
  void set_public(const std::string& source, bool is_public);
  [[nodiscard]] bool is_public(const std::string& source) const;

  // Of a stored listing. With none, it is no longer pinned.
  void set_pinned(const Listing& listing, const std::set<ObjectId>& ids);
  [[nodiscard]] bool is_pinned(const Listing& listing) const;
  [[nodiscard]] std::set<ObjectId> pinned(const Listing& listing) const;
  [[nodiscard]] std::set<ObjectId> all_pinned() const;

 private:
  [[nodiscard]] std::vector<std::string> versions_in(const std::string& folder) const;
  [[nodiscard]] std::vector<std::string> paths_with(std::string_view suffix) const;
  ListingPtr find_in(const std::string& folder, const std::string& version);

  const std::shared_ptr<const CacheFolder> folder_;
  const Directory& root_ = folder_->root();
  std::mutex mutex_;
  std::list<std::pair<std::string, ListingPtr>> recent_;  // with their paths, the newest first
};

}  // namespace weightcast
