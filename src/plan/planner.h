// Who takes which chunks from whom. Nothing else knows the shape of a transfer.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "core/layout.h"

namespace weightcast {

struct Route {
  Rank upstream = 0;
  std::vector<Lane> lanes;  // empty for every lane that no other route names

  bool operator==(const Route&) const = default;
};

// Each writer's routes, in the order in which to open them.
using Plan = std::map<Rank, std::vector<Route>>;

// In each shape, every link carries each byte at most once.
enum class Shape : std::uint8_t {
  // Each relay takes what it lacks from the one before it. The lane of an owner that is no relay
  // enters at the next relay, so with one relay this is a star.
  ring,
  // One owner, and a line of relays behind it.
  chain,
  // One owner, whose two lanes go down two binary trees with no inner node in common. A hitch at
  // one member then reaches a few others, where in a chain it reaches all that come after.
  trees,
};

enum class RelayRole : std::uint8_t {
  none,
  relay,      // it wants every chunk, and others may depend on it
  straggler,  // it receives slowly, so only a slower one may depend on it
  leaf,       // nobody may depend on it
};

struct PlanMember {
  Rank rank = 0;
  std::uint64_t machine = 0;  // equal for members behind one network card
  RelayRole role = RelayRole::none;
  bool owns = false;  // it has lanes of its own, and can serve them
  bool complete = false;
  double rate = 0;  // of a straggler
  // Its place when the transfer began. An owner's lanes enter a ring at the relay that came next
  // then, which has most of them already.
  std::size_t position = 0;
  bool on_probation = false;  // a straggler that is fed for a moment, to see whether it recovers
  bool lacks_base = false;    // it needs whole chunks, where others make do with deltas
};

Shape choose_shape(const std::vector<PlanMember>& members);

// How many members a batch passes through at the most, in that shape.
std::size_t longest_way(const std::vector<PlanMember>& members);

// The order to begin with. Members of one machine become neighbours, so that bytes cross its link
// once in each direction. A sole owner comes first, and members that lack a base come last.
std::vector<PlanMember> arrange(std::vector<PlanMember> members);

// Places the relays in the given order. In a chain, the others hang off its end, whose uplink is
// idle. A ring and trees have no idle uplink, so there they wait until the relays are complete,
// except while on probation.
Plan make_plan(Shape shape, const std::vector<PlanMember>& members);

// All that `ranks` take chunks from, at first hand or not.
std::set<Rank> upstreams_of(std::vector<Rank> ranks, const Plan& plan);

}  // namespace weightcast
