// What the members of a group say of themselves when asked.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/ring.h"
#include "core/roster.h"
#include "weightcast/error.h"

namespace weightcast {

struct LinkStatus {
  Rank peer = 0;
  std::int64_t round_trip_us = 0;
  std::int64_t clock_ahead_us = 0;  // the peer's, of ours
};

struct MemberStatus {
  Rank rank = 0;
  std::string phase;      // forming, idle, negotiating, transferring, publishing, serving, stopping
  std::string waits_for;  // in words; empty if nothing
  std::vector<std::uint64_t> operations;  // begun so far, by Operation
  std::uint64_t bytes_done = 0;
  std::uint64_t bytes = 0;  // 0 for a member that writes nothing
  std::uint64_t rate = 0;
  std::vector<Rank> parents;
  std::string transport;
  std::optional<int> gpu;
  std::optional<Error> error;
  std::vector<LinkStatus> links;
};

struct GroupStatus {
  Rank asked = 0;
  bool formed = false;
  Roster roster;
  std::map<Rank, MemberStatus> answers;
  std::vector<Rank> dead;
};

}  // namespace weightcast
