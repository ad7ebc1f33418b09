#include "core/planner.h"

#include <algorithm>

namespace weightcast {
namespace {

// Members of one machine become neighbours, so that bytes cross its link once in each direction.
std::vector<PlanMember> group_by_machine(std::vector<PlanMember> members) {
  std::map<std::uint64_t, Rank> first_rank;
  for (const PlanMember& member : members) first_rank.try_emplace(member.machine, member.rank);
  std::ranges::stable_sort(members, {}, [&](const PlanMember& member) {
    return std::pair(first_rank[member.machine], member.writes);
  });
  return members;
}

}  // namespace

Plan make_plan(const std::vector<PlanMember>& members) {
  std::vector<PlanMember> order = group_by_machine(members);
  const auto last_writer =
      std::ranges::find(order.rbegin(), order.rend(), true, &PlanMember::writes);
  if (last_writer == order.rend()) return {};
  // Ending on a writer gives every owner a writer after it.
  std::ranges::rotate(order, last_writer.base());

  Plan plan;
  Rank previous = order.back().rank;
  std::vector<Route> entering;
  for (const PlanMember& member : order) {
    if (member.writes) {
      std::vector<Route>& routes = plan[member.rank];
      if (previous != member.rank) routes.push_back({.supplier = previous});
      routes.insert(routes.end(), entering.begin(), entering.end());
      entering.clear();
      previous = member.rank;
    } else if (member.owns) {
      entering.push_back({.supplier = member.rank, .lanes = {member.rank}});
    }
  }
  return plan;
}

}  // namespace weightcast
