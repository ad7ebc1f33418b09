#pragma once

#include <span>

#include "plan/planner.h"

namespace weightcast {

// Sends each of the owner's two lanes down a binary tree, so that no member sends more than two
// lanes in all. The same is done at each level: a rack is a node of its pod's trees, and has trees
// of its own inside. `relays` are in the order of comes_before(), from the owner's place. The last
// of each place is where the fewest depend on it.
void plan_trees(const PlanMember& owner, std::span<const PlanMember> relays, Plan& plan);

}  // namespace weightcast
