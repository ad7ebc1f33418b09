#include "cache/disk_cache.h"

#include "base/strings.h"
#include "origin/sources.h"
#include "origin/web/hub_cache.h"
#include "wire/protobuf.h"

namespace weightcast {
namespace {

// Versions share files, so without a limit one held file would keep every listing that names it.
constexpr std::size_t kMostVersionsOfSource = 16;
constexpr std::size_t kMostVersionsTriedAsBase = 4;
constexpr std::uint64_t kSmallestFileWithBase = 64 << 10;
constexpr std::size_t kMostUnwrittenRefs = 1024;

// With its folders, its pin and its ref.
std::int64_t charge_for_listing(std::uint64_t bytes) {
  return static_cast<std::int64_t>(bytes) + (48 << 10);
}

bool is_of_hub(const Listing& listing) { return listing.source.starts_with("hf://"); }

}  // namespace

DiskCache::DiskCache(const std::string& folder, std::uint64_t size, Log log)
    : log_(std::move(log)), folder_(std::make_shared<CacheFolder>(folder)) {
  objects_ = std::make_shared<ObjectStore>(
      folder_, size,
      ObjectStore::Handlers{
          [this] { prune(); },
          [this](const Error& error) { log_(LogLevel::warning, error.message()); }});
  objects_->set_pinned(listings_.all_pinned());
  for (const std::uint64_t bytes : listings_.stored_sizes())
    objects_->charge(charge_for_listing(bytes));
}

void DiskCache::tidy_up() {
  objects_->reserve(0);
  const std::scoped_lock lock(mutex_);
  view_.sweep(*objects_);
}

void DiskCache::change_view(const Listing& listing, const Task& change) const try {
  if (is_of_hub(listing)) change();
} catch (const Failure& failure) {
  log_(LogLevel::warning, "the cache's hub folder lacks a file: " + failure.error().message());
}

void DiskCache::prune() {
  const std::scoped_lock lock(mutex_);
  view_.sweep(*objects_);
  listings_.for_each([&](const ListingPtr& listing) {
    const auto is_held = [&](const ObjectId& id) { return objects_->has_any(id); };
    if (std::ranges::none_of(listing->objects, is_held) && !listings_.is_pinned(*listing))
      forget(*listing);
  });
}

// Evicting files does not free the listings that share one which is in use or pinned.
void DiskCache::forget_oldest_for(std::uint64_t bytes) {
  const auto fits = [&] { return objects_->counts().bytes + bytes <= objects_->capacity(); };
  if (fits()) return;
  std::multimap<std::int64_t, ListingPtr> by_age;
  listings_.for_each([&](const ListingPtr& listing) {
    if (!listings_.is_pinned(*listing)) by_age.emplace(listings_.stored_at(*listing), listing);
  });
  for (auto oldest = by_age.begin(); oldest != by_age.end() && !fits(); ++oldest)
    forget(*oldest->second);
}

void DiskCache::forget(const Listing& listing) {
  change_view(listing, [&] { view_.remove_snapshot(listing); });
  if (listings_.is_stored(listing))
    objects_->charge(-charge_for_listing(listings_.stored_bytes(listing)));
  listings_.remove(listing);
}

void DiskCache::set_public(const std::string& source, bool is_public) {
  if (listings_.is_public(source) == is_public || listings_.versions(source).empty()) return;
  // The view first, so that after a crash this is done again.
  view_.set_public(source, is_public);
  listings_.set_public(source, is_public);
}

void DiskCache::note_private(const std::string& source) {
  const std::scoped_lock lock(mutex_);
  set_public(source, false);
}

void DiskCache::note_answer(const ListingPtr& listing, const std::string& branch, bool is_public) {
  const std::scoped_lock lock(mutex_);
  set_public(listing->source, is_public);
  if (branch.empty()) return;
  if (unwritten_refs_.size() >= kMostUnwrittenRefs) unwritten_refs_.clear();
  unwritten_refs_[{listing->source, branch}] = listing->version;
  // Until a file of the new commit is asked for, the branch stays at the one that can be served.
  if (listings_.is_stored(*listing)) change_view(*listing, [&] { write_refs(*listing); });
}

// A branch leaves a pinned commit only for another, since those who read the view need a whole one.
void DiskCache::write_refs(const Listing& listing) {
  HubAddress address = hub_address_of(listing.source);
  const auto write = [&](const auto& ref) {
    const auto& [source, branch] = ref.first;
    if (source != listing.source || ref.second != listing.version) return false;
    address.revision = branch;
    const auto before = view_.ref(address);
    if (before == listing.version) return true;
    if (before && listings_.is_pinned({source, *before}) && !listings_.is_pinned(listing))
      return false;
    view_.set_ref(listing, branch);
    return true;
  };
  std::erase_if(unwritten_refs_, write);
}

ListingPtr DiskCache::last_public(HubAddress& address) {
  const std::string source = source_of_repository(address);
  if (!listings_.is_public(source)) return nullptr;
  for (;; address = address.with_longer_revision()) {
    const auto commit = is_commit(address.revision) ? address.revision : view_.ref(address);
    if (commit) return listings_.find(source, *commit);
    if (address.path.empty()) return nullptr;
  }
}

void DiskCache::keep(const ListingPtr& listing, bool is_public) {
  if (listings_.is_stored(*listing)) return;
  const auto bytes = static_cast<std::uint64_t>(charge_for_listing(encode(*listing).size()));
  objects_->reserve(bytes);
  const std::scoped_lock lock(mutex_);
  forget_oldest_for(bytes);
  store(listing, is_public);
}

void DiskCache::store(const ListingPtr& listing, bool is_public) {
  if (listings_.is_stored(*listing)) return;
  // The listing comes last, so that after a crash all of this is done again.
  change_view(*listing, [&] {
    view_.add_snapshot(*listing, is_public);
    write_refs(*listing);
    for (std::size_t file = 0; file < listing->files.size(); ++file) {
      const ObjectId& id = listing->objects[file];
      if (id.size == 0 || objects_->holds(id)) view_.add_file(*listing, file);
    }
  });
  listings_.store(*listing);
  objects_->charge(charge_for_listing(listings_.stored_bytes(*listing)));
  if (is_of_hub(*listing)) set_public(listing->source, is_public);
  const std::vector<std::string> versions = listings_.versions(listing->source);
  for (std::size_t at = kMostVersionsOfSource; at < versions.size(); ++at) {
    const ListingPtr old = listings_.find(listing->source, versions[at]);
    if (old && old->version != listing->version && !listings_.is_pinned(*old)) forget(*old);
  }
}

void DiskCache::show(const Listing& listing, std::size_t file) {
  change_view(listing, [&] {
    if (view_.has_file(listing, file)) return;
    const std::scoped_lock lock(mutex_);
    if (!listings_.is_stored(listing)) return;
    view_.add_snapshot(listing, listings_.is_public(listing.source));
    view_.add_file(listing, file);
  });
}

std::shared_ptr<CachedObject> DiskCache::find_base(const Listing& listing, std::size_t file) {
  if (listing.objects[file].size < kSmallestFileWithBase) return nullptr;
  std::vector<std::string> versions = listings_.versions(listing.source);
  std::erase(versions, listing.version);
  versions.resize(std::min(versions.size(), kMostVersionsTriedAsBase));
  for (const std::string& version : versions) {
    const ListingPtr other = listings_.find(listing.source, version);
    const auto twin = other ? other->find(listing.files[file].path) : std::nullopt;
    if (auto base = twin ? objects_->open_held(other->objects[*twin], false) : nullptr) return base;
  }
  return nullptr;
}

void DiskCache::pin(const ListingPtr& listing, std::set<ObjectId> ids, bool is_public) {
  keep(listing, is_public);
  const std::scoped_lock lock(mutex_);
  store(listing, is_public);  // nothing has held it meanwhile
  ids.merge(listings_.pinned(*listing));
  listings_.set_pinned(*listing, ids);
  objects_->set_pinned(listings_.all_pinned());
  change_view(*listing, [&] { write_refs(*listing); });
}

void DiskCache::unpin(const Listing& listing) {
  const std::scoped_lock lock(mutex_);
  listings_.set_pinned(listing, {});
  objects_->set_pinned(listings_.all_pinned());
}

std::vector<ListingPtr> DiskCache::versions_of(const std::string& source) {
  std::vector<ListingPtr> found;
  if (source.empty()) {
    listings_.for_each([&](const ListingPtr& listing) { found.push_back(listing); });
    return found;
  }
  std::string name(without_trailing_slashes(without_secrets(source)));
  std::optional<std::string> only;
  if (is_hub_source(source)) {
    const HubAddress address = hub_address_of(source);
    if (!address.path.empty())
      fail_at(ErrorCode::usage, source, "this names a part of a repository",
              "name the repository, or one revision of it");
    name = source_of_repository(address);
    if (source.find('@') != std::string::npos || address.revision != HubAddress().revision)
      only = view_.ref(address).value_or(address.revision);
  }
  // `cache list` shows the start of a commit.
  constexpr std::size_t kFewestDigits = 7;
  for (const std::string& version : listings_.versions(name)) {
    if (only && (only->size() < kFewestDigits || !version.starts_with(*only))) continue;
    if (ListingPtr listing = listings_.find(name, version)) found.push_back(std::move(listing));
  }
  return found;
}

CachedSource DiskCache::describe(const Listing& listing) const {
  CachedSource described{.source = listing.source,
                         .revision = is_of_hub(listing) ? listing.version : "",
                         .files = listing.files.size(),
                         .pinned = listings_.is_pinned(listing)};
  for (const ObjectId& id : listing.objects) {
    described.bytes += id.size;
    if (id.size > 0 && !objects_->holds(id)) continue;
    ++described.files_held;
    described.bytes_held += id.size;
  }
  return described;
}

std::uint64_t DiskCache::remove(const std::vector<ListingPtr>& versions) {
  std::set<ObjectId> ids;
  std::set<std::pair<std::string, std::string>> named;
  for (const ListingPtr& listing : versions) {
    if (listings_.is_pinned(*listing))
      fail_at(ErrorCode::usage, listing->source, "it is pinned", "unpin it first");
    ids.insert(listing->objects.begin(), listing->objects.end());
    named.emplace(listing->source, listing->version);
  }
  listings_.for_each([&](const ListingPtr& other) {
    if (named.contains({other->source, other->version})) return;
    for (const ObjectId& id : other->objects) ids.erase(id);
  });
  const std::uint64_t freed = objects_->remove(ids);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::any_of(ids, [&](const ObjectId& id) { return objects_->has_any(id); })) {
    fail_at(ErrorCode::destination, versions.front()->source,
            "some of its files are being fetched or served, and have stayed",
            "remove it again when that has ended");
  }
  for (const ListingPtr& listing : versions) forget(*listing);
  return freed;
}

}  // namespace weightcast
