// What members keep for the next coordinator, and give it. See coordinator/recovery.h.
#pragma once

#include "wire/group_messages.h"
#include "wire/transfer_messages.h"

namespace weightcast::msg {

// Five times a second. After so long a silence, the members look for another coordinator.
struct Pulse {
  Seconds patience{};
};

// One member's part in a plan. It is sent by itself to a member whose part changes.
struct Role {
  std::uint64_t plan = 0;
  std::uint64_t session = 0;  // that it is meant for; 0 if the member had not begun
  DestinationRole destination = DestinationRole::none;
  Rank writer = 0;  // of a follower
  FilesState files = FilesState::none;
  bool gets_copy = false;
  bool owns = false;
  bool in_place = false;
  bool has_base = false;
  std::optional<CallPaths> paths;
  Start start;
  std::vector<Change> kept;
};

// These two come with the manifest's pages, before the Preamble.
struct Roles {
  std::vector<Role> page;  // by rank
};

struct PlanRecord {
  Terms terms;
  Mark mark;
  std::vector<SentinelFile> sentinels;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::string destination;
};

// The owners that have sealed their files.
struct Seals {
  Runs owners;
};

// How far a member has come in a transfer. It then says no more of that until it is Resumed.
struct Resume {
  std::uint64_t session = 0;
  std::optional<std::uint64_t> plan;  // if it holds the manifest
  std::optional<Role> role;           // the last that it was sent by itself
  std::optional<Placement> placement;
  bool writes = false;    // it has had a Start that says so
  bool confirms = false;  // it has had a Confirm
  Runs sealed_owners;
  std::optional<Sealed> seal;
  Runs checks;  // that it has been given
  std::optional<Stop> stop;
  Seconds elapsed{};
};

// Accepts a Claim.
struct Rejoin {
  Rank rank = 0;
  Peer peer;
  TransferId over = 0;          // the last that it knows to have ended
  TransferId transfer = 0;      // that it is in, or joined the group during; 0 if none
  bool call_unchecked = false;  // it joined during that one, and has not been let in
  std::optional<Resume> resume;
};

// The member is to send all that came with the manifest.
struct WantPlan {};

// Unless it is to start on the transfer afresh, it says again all that the last coordinator knew.
struct Resumed {
  bool restart = false;
};

}  // namespace weightcast::msg
