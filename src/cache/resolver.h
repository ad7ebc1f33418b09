#pragma once

#include <array>

#include "cache/allow_list.h"
#include "cache/disk_cache.h"
#include "origin/web/hub_api.h"

namespace weightcast {

// With whose rights an origin is asked. It lasts only as long as the caller's request.
struct CallerRights {
  std::optional<HubToken> hub_token;  // the agent's own, if there is none
  bool request_payer = false;
  std::string s3_endpoint;  // see msg::UseCache
  bool is_trusted = false;  // it has proved the cluster's token
};

// What a source is at this moment, for one caller.
struct Resolved {
  ListingPtr listing;
  std::shared_ptr<Origin> origin;  // with the caller's rights
  // For the Hub. The listing then has the whole repository, whatever the path.
  std::optional<HubAddress> address;
  bool is_public = false;
  std::string stale;               // a warning, if the Hub could not be asked where a branch is
  std::optional<Catalog> catalog;  // for other sources

  // Throws unless the Hub gives this file to the caller. Other sources have been listed with the
  // caller's rights. Blocks.
  void require_access(std::size_t file, const WaitLimits& wait) const;
  // The same for the file that a gate is surest to be before.
  void require_access(const WaitLimits& wait) const;
};

// Asks the origins what their sources consist of. Thread-safe. Its calls block, and throw as an
// Origin does.
class Resolver : Pinned {
 public:
  Resolver(AllowList allowed, DiskCache& disk) : allowed_(std::move(allowed)), disk_(disk) {}

  Resolved resolve(const std::string& source, const CallerRights& rights,
                   const Selection& selection, const WaitLimits& wait);
  Resolved resolve(const HubAddress& address, const CallerRights& rights, const WaitLimits& wait);
  // For a request of which the cache keeps nothing. See HubApi::pass_on().
  HttpReply pass_on(const HubAddress& address, const CallerRights& rights, HttpRequest request,
                    const WaitLimits& wait);

 private:
  [[nodiscard]] std::shared_ptr<HubApi> open_hub(const HubAddress& address,
                                                 const CallerRights& rights) const;
  Resolved ask_hub(const HubAddress& address, const CallerRights& rights, const WaitLimits& wait,
                   bool briefly);
  // Empty if the Hub is down.
  std::optional<Resolved> ask_hub_if_up(const HubAddress& address, const CallerRights& rights,
                                        const WaitLimits& wait);
  void note_closed(const std::string& source);
  ListingPtr list_commit(HubApi& hub, HttpClient& client, const HubRevision& revision,
                         const WaitLimits& wait);
  [[nodiscard]] bool is_open_to_anyone(const Resolved& resolved, const WaitLimits& wait) const;
  [[nodiscard]] bool was_public_just_now(const std::string& source);
  void note_public(const std::string& source, bool is_public);

  const AllowList allowed_;
  DiskCache& disk_;
  std::array<std::mutex, 16> listing_;  // by the hash of a commit, so that it is listed once
  std::mutex mutex_;                    // for the rest
  std::map<std::string, Clock::time_point> public_until_;
  Clock::time_point hub_rests_until_;
  std::string hub_trouble_;
};

}  // namespace weightcast
