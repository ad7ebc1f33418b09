#include "cache/resolver.h"

#include "base/checksums.h"
#include "base/strings.h"
#include "origin/sources.h"

namespace weightcast {
namespace {

// For so long, the files of a commit of a public repository are given without asking the Hub again.
constexpr std::chrono::seconds kTrustInPublic{10};
// Where the cache could answer in the Hub's place. Its clients wait 10 s.
constexpr Seconds kBriefWaitForHub{2};
constexpr std::chrono::seconds kRestOfHub{5};

}  // namespace

void Resolved::require_access(std::size_t file, const WaitLimits& wait) const {
  const Pin& pin = listing->files[file].pin;
  if (!address || is_public || pin.size == 0) return;
  const auto reader = origin->open();
  persist(Backoff(wait.silence), wait,
          [&] { reader->read({{pin, 0, {1}}}, Part::bytes, [](const ReadChunk&) {}, wait); });
}

// A gated repository's README and licence are open to all.
void Resolved::require_access(const WaitLimits& wait) const {
  const auto& objects = listing->objects;
  const auto largest = std::ranges::max_element(objects, {}, &ObjectId::size);
  if (largest != objects.end())
    require_access(static_cast<std::size_t>(largest - objects.begin()), wait);
}

Resolved Resolver::resolve(const std::string& source, const CallerRights& rights,
                           const Selection& selection, const WaitLimits& wait) {
  allowed_.require(source);
  if (is_hub_source(source)) return resolve(hub_address_of(source), rights, wait);

  const auto origin = std::dynamic_pointer_cast<WebOrigin>(make_origin(
      source, AgentAccess({.no_auth = true}, {}), {.request_payer = rights.request_payer}));
  if (!origin)
    fail(ErrorCode::auth, "this member has only a part of the address", "give it the whole");
  origin->restrict_redirects([allowed = allowed_](const Url& url) { return allowed.admits(url); });
  Catalog catalog = origin->list(selection, wait);
  Listing listing{.source = std::string(without_trailing_slashes(origin->name()))};
  for (EntryId entry = 0; entry < catalog.manifest.size(); ++entry) {
    if (catalog.manifest[entry].kind != EntryKind::file) continue;
    const Pin& pin = catalog.replicas.front().pins[entry];
    if (pin.version.empty() && pin.size > 0)
      fail_at(ErrorCode::source, origin->name(),
              "its server gives neither an ETag nor a date, so a cached copy could be stale", "");
    listing.files.push_back({catalog.manifest[entry].path, pin});
  }
  std::ranges::sort(listing.files, {}, &ListedFile::path);
  Sha version(Sha::Kind::sha1);
  for (const ListedFile& file : listing.files) {
    const ObjectId& id =
        listing.objects.emplace_back(identify_object(origin->identity(), file.pin));
    version.add(ObjectStore::path_of(id));
  }
  listing.version = version.finish();
  return {.listing = std::make_shared<const Listing>(std::move(listing)),
          .origin = origin,
          .catalog = std::move(catalog)};
}

std::shared_ptr<HubApi> Resolver::open_hub(const HubAddress& address,
                                           const CallerRights& rights) const {
  const std::string source = source_of_repository(address);
  allowed_.require(source);
  auto hub = std::make_shared<HubApi>(source, address, rights.hub_token);
  hub->restrict_redirects([allowed = allowed_](const Url& url) { return allowed.admits(url); });
  return hub;
}

Resolved Resolver::resolve(const HubAddress& address, const CallerRights& rights,
                           const WaitLimits& wait) {
  const auto hub = open_hub(address, rights);
  Resolved held{.origin = hub, .is_public = true};
  if (is_commit(address.revision) && was_public_just_now(hub->name())) {
    held.address = address;
    held.listing = disk_.listings().find(hub->name(), address.revision);
    if (held.listing) return held;
  }
  held.listing = disk_.last_public(held.address.emplace(address));
  if (!held.listing) return ask_hub(hub, address, wait, wait);

  std::unique_lock lock(mutex_);
  if (Clock::now() >= hub_rests_until_) {
    lock.unlock();
    // However long the Hub asks us to wait.
    const WaitLimits brief{kBriefWaitForHub, wait.watchdog,
                           [&, end = Clock::now() + to_duration(2 * kBriefWaitForHub)] {
                             wait.check();
                             if (Clock::now() > end)
                               throw RetryableError(
                                   RetryableError::Kind::silent,
                                   make_error(ErrorCode::network, "it takes too long", ""));
                           }};
    try {
      return ask_hub(hub, address, wait, brief);
    } catch (const RetryableError& failure) {
      lock.lock();
      hub_rests_until_ = Clock::now() + kRestOfHub;
      hub_trouble_ = failure.error().cause;
    }
  }
  if (!is_commit(address.revision)) {
    held.stale = fmt::format(
        "taking {} of {} to be commit {}, as it last was, since the Hub does not answer: {}",
        held.address->revision, hub->name(), held.listing->version, hub_trouble_);
  }
  return held;
}

Resolved Resolver::ask_hub(const std::shared_ptr<HubApi>& hub, const HubAddress& address,
                           const WaitLimits& wait, const WaitLimits& wait_for_revision) {
  HttpClient client;
  HubRevision revision;
  try {
    revision = hub->find_revision(client, wait_for_revision);
  } catch (const HttpRefusal& refusal) {
    if (refusal.code == "RevisionNotFound") throw;
    note_public(hub->name(), false);
    disk_.note_private(hub->name());
    throw;
  }
  // The Hub leads from a repository's old name to its new one.
  if (!revision.repository.empty())
    allowed_.require(fmt::format("hf://{}/{}", address.type, revision.repository));
  // Before the listing, which a gate would refuse.
  if (revision.is_public == false) {
    note_public(hub->name(), false);
    disk_.note_private(hub->name());
  }
  Resolved resolved{list_commit(*hub, client, revision, wait), hub, revision.address};
  resolved.is_public = revision.is_public
                           ? *revision.is_public
                           : was_public_just_now(hub->name()) || is_open_to_anyone(resolved, wait);
  if (revision.is_public || !was_public_just_now(hub->name()))
    note_public(hub->name(), resolved.is_public);
  const std::string& name = revision.address.revision;
  disk_.note_answer(resolved.listing, revision.commit.starts_with(name) ? "" : name,
                    resolved.is_public);
  return resolved;
}

ListingPtr Resolver::list_commit(HubApi& hub, HttpClient& client, const HubRevision& revision,
                                 const WaitLimits& wait) {
  if (ListingPtr known = disk_.listings().find(hub.name(), revision.commit)) return known;
  std::unique_lock lock(listing_.at(stable_hash(revision.commit) % listing_.size()),
                        std::defer_lock);
  while (!lock.try_lock()) wait.sleep_until(Clock::now() + std::chrono::milliseconds(2));
  if (ListingPtr known = disk_.listings().find(hub.name(), revision.commit)) return known;

  Listing listing{hub.name(), revision.commit, revision.description,
                  hub.list_files(client, revision, "", wait).files};
  std::ranges::sort(listing.files, {}, &ListedFile::path);
  for (const ListedFile& file : listing.files)
    listing.objects.push_back(identify_object("", file.pin));
  auto shared = std::make_shared<const Listing>(std::move(listing));
  disk_.listings().remember(shared);
  return shared;
}

bool Resolver::is_open_to_anyone(const Resolved& resolved, const WaitLimits& wait) const try {
  Resolved anonymous = resolved;
  anonymous.origin = open_hub(resolved.address.value_or(HubAddress()), {HubToken()});
  anonymous.require_access(wait);
  return true;
} catch (const HttpRefusal&) {
  return false;
}

bool Resolver::was_public_just_now(const std::string& source) {
  const std::scoped_lock lock(mutex_);
  const auto found = public_until_.find(source);
  return found != public_until_.end() && Clock::now() < found->second;
}

void Resolver::note_public(const std::string& source, bool is_public) {
  const Clock::time_point now = Clock::now();
  const std::scoped_lock lock(mutex_);
  std::erase_if(public_until_, [&](const auto& item) { return item.second < now; });
  public_until_[source] = is_public ? now + kTrustInPublic : now;
}

}  // namespace weightcast
