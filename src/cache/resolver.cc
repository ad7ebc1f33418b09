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

// A mirror's login takes the place of any token.
bool would_lend_login(const CallerRights& rights) {
  return !rights.is_trusted && !hub_endpoint().login.empty();
}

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

  const std::string endpoint = s3_endpoint_for(source);
  if (!rights.s3_endpoint.empty() && rights.s3_endpoint != endpoint)
    fail_at(ErrorCode::source, source,
            fmt::format("the agent reads S3 at {}, and the caller at {}",
                        endpoint.empty() ? "AWS" : endpoint, rights.s3_endpoint),
            "give both the same AWS_ENDPOINT_URL");
  const auto origin = std::dynamic_pointer_cast<WebOrigin>(make_origin(
      source, AgentAccess({.no_auth = true}, {}), {.request_payer = rights.request_payer}));
  if (!origin)
    fail(ErrorCode::auth, "this member was not given the address's login or query",
         "give it the whole address");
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
        listing.objects.emplace_back(identify_object(endpoint + origin->identity(), file.pin));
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

HttpReply Resolver::pass_on(const HubAddress& address, const CallerRights& rights,
                            HttpRequest request, const WaitLimits& wait) {
  if (would_lend_login(rights)) resolve({address.type, address.repository}, rights, wait);
  return open_hub(address, rights)->pass_on(std::move(request), wait);
}

Resolved Resolver::resolve(const HubAddress& address, const CallerRights& rights,
                           const WaitLimits& wait) {
  Resolved held{.origin = open_hub(address, rights), .address = address, .is_public = true};
  const std::string& source = held.origin->name();
  if (is_commit(address.revision) && was_public_just_now(source)) {
    held.listing = disk_.listings().find(source, address.revision);
    if (held.listing) return held;
  }
  HubAddress found = address;
  held.listing = disk_.last_public(found);
  if (!held.listing) return ask_hub(address, rights, wait, false);
  if (auto fresh = ask_hub_if_up(address, rights, wait)) return std::move(*fresh);
  // It may have said that much before it went down.
  if (!disk_.listings().is_public(source)) return ask_hub(address, rights, wait, true);

  held.address = found;
  const std::scoped_lock lock(mutex_);
  if (!is_commit(address.revision))
    held.stale = fmt::format(
        "taking {} of {} to be commit {}, as the cache has it, since the Hub does not answer: {}",
        found.revision, source, held.listing->version, hub_trouble_);
  return held;
}

std::optional<Resolved> Resolver::ask_hub_if_up(const HubAddress& address,
                                                const CallerRights& rights,
                                                const WaitLimits& wait) {
  if (const std::scoped_lock lock(mutex_); Clock::now() < hub_rests_until_) return std::nullopt;
  std::exception_ptr throttled;
  // The Hub may be limiting only this caller's token.
  for (const CallerRights& asker :
       {rights, CallerRights{.hub_token = HubToken(), .is_trusted = rights.is_trusted}}) {
    try {
      Resolved resolved = ask_hub(address, asker, wait, true);
      if (!throttled || resolved.is_public) return resolved;
    } catch (const RetryableError& failure) {
      const bool has_token = !asker.hub_token || !asker.hub_token->text.empty();
      if (has_token && failure.kind == RetryableError::Kind::throttled) {
        throttled = std::current_exception();
        continue;
      }
      const std::scoped_lock lock(mutex_);
      hub_rests_until_ = Clock::now() + kRestOfHub;
      hub_trouble_ = failure.error().cause;
      return std::nullopt;
    }
  }
  std::rethrow_exception(throttled);
}

void Resolver::note_closed(const std::string& source) {
  note_public(source, false);
  disk_.note_private(source);
}

Resolved Resolver::ask_hub(const HubAddress& address, const CallerRights& rights,
                           const WaitLimits& wait, bool briefly) {
  // However long the Hub asks us to wait.
  const WaitLimits brief{
      kBriefWaitForHub, wait.watchdog, [&, end = Clock::now() + to_duration(2 * kBriefWaitForHub)] {
        wait.check();
        if (Clock::now() > end)
          throw RetryableError(RetryableError::Kind::throttled,
                               make_error(ErrorCode::network, "it takes too long", ""));
      }};
  const auto hub = open_hub(address, rights);
  HttpClient client;
  HubRevision revision;
  try {
    revision = hub->find_revision(client, briefly ? brief : wait);
  } catch (const HttpRefusal& refusal) {
    // Any other may be a proxy's, or be meant for one token.
    if (refusal.status == 401 || refusal.code == "RepoNotFound" || refusal.code == "GatedRepo")
      note_closed(hub->name());
    throw;
  }
  // The Hub leads from a repository's old name to its new one.
  if (!revision.repository.empty())
    allowed_.require(fmt::format("hf://{}/{}", address.type, revision.repository));
  // Before the listing, which a gate would refuse.
  if (revision.is_public == false) note_closed(hub->name());
  if (would_lend_login(rights) && revision.is_public != true)
    fail_at(ErrorCode::auth, hub->name(),
            "it may be private, and the caller's Hub token cannot be checked because the agent's "
            "HF_ENDPOINT has a login of its own",
            "use 'weightcast pull --via', with the cluster's token");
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
  if (!hub_endpoint().login.empty()) return false;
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
