#include "cache/listing_store.h"

#include "base/checksums.h"
#include "base/codec.h"
#include "base/strings.h"
#include "base/system.h"
#include "wire/protobuf.h"

namespace weightcast {
namespace {

constexpr std::string_view kListingSuffix = ".files";
constexpr std::string_view kPinSuffix = ".pin";
constexpr std::size_t kSealBytes = 8;
constexpr std::size_t kMostRecentListings = 256;
constexpr std::size_t kMostRecentFiles = 100'000;  // besides those of the newest

std::string folder_of_source(const std::string& source) {
  return "sources/" + sha256_hex(source).substr(0, 32);
}

std::string path_of_listing(const Listing& listing, std::string_view suffix) {
  return fmt::format("{}/{}{}", folder_of_source(listing.source), listing.version, suffix);
}

std::string seal_of(std::string_view bytes) {
  Encoder seal;
  seal.put_fixed(stable_hash(bytes), kSealBytes);
  return seal.take();
}

template <class T>
void write_sealed(const CacheFolder& folder, const std::string& path, const T& value) {
  const std::string bytes = encode(value);
  folder.write(path, bytes + seal_of(bytes), 0600);
}

template <class T>
std::optional<T> read_sealed(const CacheFolder& folder, const std::string& path) {
  const std::string all = folder.read(path).value_or("");
  const auto bytes = std::string_view(all).substr(0, all.size() - std::min(all.size(), kSealBytes));
  if (all.ends_with(seal_of(bytes))) return decode<T>(bytes);
  folder.root().remove(path, false);
  return std::nullopt;
}

std::set<ObjectId> read_pin(const CacheFolder& folder, const std::string& path) {
  const auto ids =
      read_sealed<std::vector<ObjectId>>(folder, path).value_or(std::vector<ObjectId>());
  return {ids.begin(), ids.end()};
}

}  // namespace

std::optional<std::size_t> Listing::find(std::string_view path) const {
  const auto found = std::ranges::lower_bound(files, path, {}, &ListedFile::path);
  if (found == files.end() || found->path != path) return std::nullopt;
  return found - files.begin();
}

ListingPtr ListingStore::find(const std::string& source, const std::string& version) {
  return find_in(folder_of_source(source), version);
}

ListingPtr ListingStore::find_in(const std::string& folder, const std::string& version) {
  const std::string path = fmt::format("{}/{}{}", folder, version, kListingSuffix);
  // Held while it reads, so that many callers of one large listing share one copy.
  std::unique_lock lock(mutex_);
  const auto known =
      std::ranges::find(recent_, path, [](const auto& item) -> auto& { return item.first; });
  if (known != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, known);
    return known->second;
  }
  if (!root_.status(path, Links::stop)) return nullptr;
  auto stored = read_sealed<Listing>(*folder_, path);
  if (!stored || stored->files.size() != stored->objects.size()) return nullptr;
  auto listing = std::make_shared<const Listing>(std::move(*stored));
  recent_.emplace_front(path, listing);
  lock.unlock();
  remember(listing);
  return listing;
}

void ListingStore::remember(ListingPtr listing) {
  const std::string path = path_of_listing(*listing, kListingSuffix);
  const std::scoped_lock lock(mutex_);
  std::erase_if(recent_, [&](const auto& item) { return item.first == path; });
  std::size_t listings = 0;
  std::size_t files = 0;
  std::erase_if(recent_, [&](const auto& item) {
    return ++listings >= kMostRecentListings ||
           (files += item.second->files.size()) > kMostRecentFiles;
  });
  recent_.emplace_front(path, std::move(listing));
}

bool ListingStore::is_stored(const Listing& listing) const {
  return root_.status(path_of_listing(listing, kListingSuffix), Links::stop).has_value();
}

void ListingStore::store(const Listing& listing) {
  root_.make_directory(folder_of_source(listing.source), 0700);
  write_sealed(*folder_, path_of_listing(listing, kListingSuffix), listing);
}

void ListingStore::remove(const Listing& listing) {
  for (const std::string_view suffix : {kPinSuffix, kListingSuffix})
    root_.remove(path_of_listing(listing, suffix), false);
  if (!versions(listing.source).empty()) return;
  IoWatchdog unwatched;
  root_.remove_tree(folder_of_source(listing.source), unwatched);
}

std::vector<std::string> ListingStore::versions(const std::string& source) const {
  return versions_in(folder_of_source(source));
}

std::vector<std::string> ListingStore::versions_in(const std::string& folder) const {
  std::vector<std::pair<std::int64_t, std::string>> dated;
  for (const std::string& name : names_in_folder(root_.path(folder))) {
    const auto status = root_.status(join_path(folder, name), Links::stop);
    if (status && name.ends_with(kListingSuffix))
      dated.emplace_back(status->mtime_ns, name.substr(0, name.size() - kListingSuffix.size()));
  }
  std::ranges::sort(dated, std::greater<>());
  std::vector<std::string> versions(dated.size());
  std::ranges::transform(dated, versions.begin(), [](const auto& item) { return item.second; });
  return versions;
}

void ListingStore::for_each(const std::function<void(const ListingPtr&)>& visit) {
  for (const std::string& name : root_.names("sources")) {
    for (const std::string& version : versions_in("sources/" + name)) {
      if (const ListingPtr listing = find_in("sources/" + name, version)) visit(listing);
    }
  }
}

void ListingStore::set_public(const std::string& source, bool is_public) {
  const std::string mark = folder_of_source(source) + "/public";
  if (is_public) {
    folder_->write(mark, "", 0600);
  } else {
    root_.remove(mark, false);
    root_.open_to_read(folder_of_source(source)).sync();
  }
}

bool ListingStore::is_public(const std::string& source) const {
  return root_.status(folder_of_source(source) + "/public", Links::stop).has_value();
}

void ListingStore::set_pinned(const Listing& listing, const std::set<ObjectId>& ids) {
  const std::string path = path_of_listing(listing, kPinSuffix);
  if (ids.empty()) {
    root_.remove(path, false);
  } else {
    write_sealed(*folder_, path, std::vector(ids.begin(), ids.end()));
  }
}

bool ListingStore::is_pinned(const Listing& listing) const {
  return root_.status(path_of_listing(listing, kPinSuffix), Links::stop).has_value();
}

std::set<ObjectId> ListingStore::pinned(const Listing& listing) const {
  return read_pin(*folder_, path_of_listing(listing, kPinSuffix));
}

std::vector<std::string> ListingStore::paths_with(std::string_view suffix) const {
  std::vector<std::string> paths;
  for (const std::string& source : root_.names("sources")) {
    for (const std::string& name : names_in_folder(root_.path("sources/" + source))) {
      if (name.ends_with(suffix)) paths.push_back(fmt::format("sources/{}/{}", source, name));
    }
  }
  return paths;
}

std::set<ObjectId> ListingStore::all_pinned() const {
  std::set<ObjectId> ids;
  for (const std::string& path : paths_with(kPinSuffix)) ids.merge(read_pin(*folder_, path));
  return ids;
}

std::uint64_t ListingStore::stored_bytes(const Listing& listing) const {
  return root_.status(path_of_listing(listing, kListingSuffix), Links::stop)
      .value_or(Status{})
      .size;
}

std::int64_t ListingStore::stored_at(const Listing& listing) const {
  return root_.status(path_of_listing(listing, kListingSuffix), Links::stop)
      .value_or(Status{})
      .mtime_ns;
}

std::vector<std::uint64_t> ListingStore::stored_sizes() const {
  std::vector<std::uint64_t> sizes;
  for (const std::string& path : paths_with(kListingSuffix))
    sizes.push_back(root_.status(path, Links::stop).value_or(Status{}).size);
  return sizes;
}

}  // namespace weightcast
