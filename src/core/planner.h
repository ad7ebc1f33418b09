// Who takes which chunks from whom. Nothing else knows the shape of a transfer.
#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "core/manifest.h"

namespace weightcast {

// The chunks of the files that one rank owns.
using Lane = Rank;

struct Route {
  Rank supplier = 0;
  std::vector<Lane> lanes;  // empty for every lane that no other route names

  bool operator==(const Route&) const = default;
  static auto fields(auto& self) { return std::tie(self.supplier, self.lanes); }
};

struct PlanMember {
  Rank rank = 0;
  std::uint64_t machine = 0;  // equal for members behind one network card
  bool writes = false;        // it wants every chunk, and can pass any on
  bool owns = false;          // it has a lane of its own
};

// Each writer's routes, in the order in which to open them.
using Plan = std::map<Rank, std::vector<Route>>;

// The writers form a ring, and each takes what it lacks from the one before it, so that every link
// carries each byte at most once. With one owner that is a chain. The lane of an owner that is no
// writer enters the ring at a writer near it; with one writer that is a star.
//
// `members` is in rank order. Leaving a member out changes the routes of its neighbours only.
Plan make_plan(const std::vector<PlanMember>& members);

}  // namespace weightcast
