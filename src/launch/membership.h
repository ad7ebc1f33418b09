// A process's place in its group, worked out from the options and the launcher's environment.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/roster.h"
#include "net/credentials.h"
#include "net/socket.h"
#include "weightcast/options.h"

namespace weightcast {

struct Membership {
  Rank rank = 0;
  std::uint32_t size = 1;
  std::string host;    // this member's name in messages
  bool stores = true;  // see Peer
  bool supplies = false;
  Credentials credentials;
  Endpoint status_address;

  // Rank 0 listens on the first of these ports that is free, or on any if there are none. The
  // others find it by name, or by `coordinator_contact` if rank 0 started them.
  std::string coordinator;
  std::string coordinator_variable;  // that gave the name, if a launcher did
  std::vector<std::uint16_t> coordinator_ports;
  std::optional<Contact> coordinator_contact;
  bool name_may_appear_later = false;  // as a pod's does
  bool restartable = true;             // whether a killed member may come back as another process

  // Where the other ranks listen if they can, so that a member which does not know who coordinates
  // can find one, and be found. Empty if no member is ever restarted.
  std::vector<std::uint16_t> member_ports;
  std::uint64_t rendezvous = 0;          // the same for those that look for the same rank 0
  std::vector<std::string> other_hosts;  // on which to look for one
  std::string locality;
  bool stays = false;  // see Context

  bool local = false;                 // --local: loopback only, and a subfolder for each rank
  std::vector<std::string> launched;  // the hosts to start ranks 1, 2, ... on
};

// The coordinator has a connection to each member, and rank 0 one more to each that it starts.
inline std::uint64_t open_files_to_coordinate(const Membership& membership) {
  constexpr std::uint64_t kForEverythingElse = 1024;
  return (2 * std::uint64_t{membership.size}) + kForEverythingElse;
}

using Environment = std::function<std::optional<std::string>(const char*)>;

// Blocks on the resolver and on the token's file. Throws Failure (usage, limit or auth).
Membership resolve_membership(const GroupOptions& options, const Environment& environment,
                              bool may_be_alone = false);

// For live weights, whose publisher is on that host. The rank stands until the publisher gives one.
Membership live_membership(const GroupOptions& options, const std::string& publisher, Rank rank);

struct Launch;
// The same for a group that something other than the options describes.
Membership membership_in(const Launch& launch, const GroupOptions& options);

}  // namespace weightcast
