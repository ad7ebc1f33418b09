// Who takes which chunks from whom. Nothing else knows the shape of a transfer.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "core/layout.h"
#include "core/topology.h"

namespace weightcast {

struct Route {
  Rank upstream = 0;
  std::vector<Lane> lanes;  // empty for every lane that no other route names

  bool operator==(const Route&) const = default;
};

// Each writer's routes, in the order in which to open them.
using Plan = std::map<Rank, std::vector<Route>>;

// In each shape, every link carries each byte at most once, and each byte enters a place once.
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
  last = leaf,
};

// What the RouteController has made of one member. The member keeps it for the next coordinator.
struct Placement {
  std::uint32_t turn = 0;             // the members of a place stand in the order of this
  RelayRole role = RelayRole::relay;  // while it writes and is heard from
  Slowness slowness = Slowness::none;
  std::uint64_t rate = 0;  // of a straggler
  // It relays though it came late. So it takes the newest chunks first, which are those that the
  // members after it lack, and the older ones whenever its link is idle.
  bool catches_up = false;

  bool operator==(const Placement&) const = default;
};

// Pairs of members of which neither can connect to the other.
class BlockedPairs {
 public:
  // False if it was known.
  bool insert(Rank a, Rank b) {
    pairs_.emplace(b, a);
    return pairs_.emplace(a, b).second;
  }
  [[nodiscard]] bool contains(Rank a, Rank b) const { return pairs_.contains({a, b}); }
  [[nodiscard]] bool empty() const { return pairs_.empty(); }
  [[nodiscard]] std::ptrdiff_t count_with(Rank rank) const {
    return std::distance(pairs_.lower_bound({rank, 0}), pairs_.lower_bound({rank + 1, 0}));
  }
  void forget(Rank rank) {
    std::erase_if(pairs_,
                  [&](const auto& pair) { return pair.first == rank || pair.second == rank; });
  }

 private:
  std::set<std::pair<Rank, Rank>> pairs_;  // each in both orders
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
  bool catches_up = false;    // see Placement
  Place place;
};

Shape choose_shape(const std::vector<PlanMember>& members);

// How many members a batch passes through at the most, in that shape.
std::size_t longest_way(const std::vector<PlanMember>& members);

// The order of places: the nearer to `home`, the earlier, and each wider one in one piece.
bool comes_before(const Place& a, const Place& b, const Place& home);

// The order to begin with. Members of one place, and of one machine, become neighbours. A sole
// owner comes first, and members that lack a base come last in their place.
std::vector<PlanMember> arrange(std::vector<PlanMember> members);

// Places the relays in the given order, whether or not two of them are `blocked`. In a chain, the
// others hang off its end, whose uplink is idle, if they are in its place. The rest wait until the
// relays are complete, except while on probation.
Plan make_plan(Shape shape, const std::vector<PlanMember>& members,
               const BlockedPairs& blocked = {});

// All that `ranks` take chunks from, at first hand or not.
std::set<Rank> upstreams_of(std::vector<Rank> ranks, const Plan& plan);

}  // namespace weightcast
