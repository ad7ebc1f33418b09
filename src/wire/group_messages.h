// The messages that concern the group, and no transfer. See wire/messages.h.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "core/roster.h"
#include "weightcast/error.h"

namespace weightcast {

using TransferId = std::uint64_t;  // counted from 1 in each group; 0 for the group itself

// One member's time as the coordinator. Rank 0 has the first.
struct Epoch {
  std::uint64_t number = 0;
  Rank coordinator = 0;

  bool operator==(const Epoch&) const = default;
  // Of two that have taken over at once, the lower rank stays.
  [[nodiscard]] bool supersedes(const Epoch& other) const {
    return std::tie(number, other.coordinator) > std::tie(other.number, coordinator);
  }
};

struct Absence {
  Rank rank = 0;
  Error error;
  TransferId awaited_in = 0;  // the transfer that waits for it to be restarted, if any does
};

namespace msg {

// ---- Forming a group ----

struct Join {
  Rank rank = 0;
  std::uint32_t world_size = 0;
  Peer peer;
};

struct Welcome {
  std::uint64_t group = 0;
  Roster roster;
  TransferId transfers = 0;  // that are over; more than 0 only for a member that comes late
  Epoch epoch;
  // Rank 0's, which every later coordinator goes by.
  int min_members = 0;
  bool restartable = false;
};

// In place of a Welcome, from a member that does not coordinate.
struct Referral {
  Contact coordinator;
};

// A member has joined late, or come back.
struct Returned {
  Rank rank = 0;
  Peer peer;
};

struct Left {
  std::vector<Absence> members;
};

// To a member: it is not, or no longer, part of the group. To the coordinator: the member is going.
struct Farewell {
  Error error;
  bool would_stay = false;  // if the group went ahead now, with those that have joined
  bool unwelcomed = false;  // it had not heard that the group has formed
};

// A member's part in a barrier, which is no transfer. The coordinator answers with everyone's.
struct BarrierEntry {
  std::string text;
};

struct BarrierRelease {
  std::vector<std::string> entries;  // by rank
};

// ---- Replacing the coordinator. See member/election.h ----

// The sender offers to coordinate. Whoever accepts answers with a Rejoin, or a Join.
struct Claim {
  enum class Kind : std::uint8_t {
    tentative,    // nobody follows it yet
    established,  // it coordinates
    recall,       // it coordinates, and counts the receiver as lost
    last = recall,
  };
  Epoch epoch;
  Kind kind = Kind::tentative;

  bool operator==(const Claim&) const = default;
};

// Answers a tentative Claim: this is a new process, which will join whoever wins.
struct Newcomer {};

// To a coordinator: the member now follows another. From it: it has resigned for that reason.
struct Moved {
  Epoch epoch;
};

// So many transfers have ended, whether or not this member has had their Outcome.
struct Over {
  TransferId transfers = 0;
};

}  // namespace msg
}  // namespace weightcast
