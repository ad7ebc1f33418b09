// The cache's hub/ folder, which Hugging Face's clients can read as their own cache. Each blob is a
// second name of an object, so it takes no room. A repository that is not public is closed to other
// users.
#pragma once

#include "cache/listing_store.h"
#include "cache/object_store.h"
#include "origin/web/hub_address.h"

namespace weightcast {

// The name of a repository in a Listing.
std::string source_of_repository(const HubAddress& address);

// One thread at a time may change it. Its calls block, and throw Failure. The listings are of the
// Hub.
class HubView {
 public:
  explicit HubView(std::shared_ptr<const CacheFolder> folder) : folder_(std::move(folder)) {}

  void add_snapshot(const Listing& listing, bool is_public) const;
  // With its refs, and with the repository if it was the last.
  void remove_snapshot(const Listing& listing) const;
  void set_public(const std::string& source, bool is_public) const;

  [[nodiscard]] bool has_file(const Listing& listing, std::size_t file) const;
  // Its object must be whole. An empty file has none.
  void add_file(const Listing& listing, std::size_t file) const;
  // Removes the blobs whose objects are gone, and the links to them. It examines no other.
  void sweep(const ObjectStore& objects) const;

  void set_ref(const Listing& listing, const std::string& name) const;
  // The commit, if it is known.
  [[nodiscard]] std::optional<std::string> ref(const HubAddress& address) const;

 private:
  void make_folders(const std::string& path) const;
  // Removes the files that are `unwanted`, and the folders below `top` that are empty then.
  void remove_files(const std::string& top,
                    const std::function<bool(const std::string&)>& unwanted) const;

  const std::shared_ptr<const CacheFolder> folder_;
  const Directory& root_ = folder_->root();
};

}  // namespace weightcast
