// Which members are near each other.
#pragma once

#include <cstdint>
#include <vector>

#include "core/roster.h"

namespace weightcast {

// Round trips: within a data centre, and surely between two.
inline constexpr Seconds kNearby{0.002};
inline constexpr Seconds kFarAway{0.005};

// A number for each level, widest first, such as a pod and a rack. All of one group have the same
// length. Members of one place are behind the same uplinks.
using Place = std::vector<std::uint32_t>;

// On how many levels, from the widest on, the two agree.
std::size_t shared_levels(const Place& a, const Place& b);

struct Topology {
  // Goes by the localities, if any member has one, and otherwise by round trips and subnets. A
  // level that holds one machine says nothing about an uplink, so it is left out.
  explicit Topology(const Roster& roster);

  bool is_stated = false;  // by the user or the scheduler, and not guessed
  // Both by rank.
  std::vector<Place> places;
  std::vector<std::uint32_t> name_order;  // gpu9 comes before gpu10
};

}  // namespace weightcast
