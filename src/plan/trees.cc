#include "plan/trees.h"

#include <algorithm>

namespace weightcast {
namespace {

// A member, or all of a place. Either can pass on two lanes to others.
using Unit = std::span<const PlanMember>;

template <class Same>
std::vector<Unit> cut_into_runs(Unit members, const Same& same) {
  std::vector<Unit> runs;
  while (!members.empty()) {
    std::size_t length = 1;
    while (length < members.size() && same(members.front(), members[length])) ++length;
    runs.push_back(members.first(length));
    members = members.subspan(length);
  }
  return runs;
}

// The units that it is made of, in the order of one stripe's heap. The other stripe's is the
// reverse, so the inner nodes of one are the leaves of the other.
std::vector<Unit> heap_of(Unit unit, unsigned stripe) {
  const std::size_t level = shared_levels(unit.front().place, unit.back().place);
  const std::vector<Unit> parts =
      cut_into_runs(unit, [&](const PlanMember& a, const PlanMember& b) {
        return level < a.place.size() && a.place[level] == b.place[level];
      });
  std::vector<Unit> heap(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i)
    heap[i % 2 == stripe ? i / 2 : parts.size() - 1 - (i / 2)] = parts[i];
  return heap;
}

Rank entry_of(Unit unit, unsigned stripe) {
  while (unit.size() > 1) unit = heap_of(unit, stripe).front();
  return unit.front().rank;
}

// Takes the stripe from the unit's entry to all its members, and on to those `outside`, which are
// served near the top so that the way through many places stays short.
// NOLINTNEXTLINE(misc-no-recursion): once for each level
void spread(Unit unit, unsigned stripe, Lane lane, const std::vector<Rank>& outside, Plan& plan) {
  if (unit.size() == 1) {
    for (const Rank receiver : outside) {
      std::vector<Route>& routes = plan[receiver];
      if (routes.empty() || routes.back().upstream != unit.front().rank)
        routes.push_back({unit.front().rank});
      routes.back().lanes.push_back(lane);
    }
    return;
  }
  const std::vector<Unit> heap = heap_of(unit, stripe);
  std::vector<Rank> receivers;  // two for each of `heap`
  for (std::size_t i = 0; i < heap.size(); ++i) {
    if (i + 1 < heap.size()) receivers.push_back(entry_of(heap[i + 1], stripe));
    if (i < outside.size()) receivers.push_back(outside[i]);
  }
  const auto pairs = in_pages(receivers, 2);
  for (std::size_t i = 0; i < heap.size(); ++i)
    spread(heap[i], stripe, lane, i < pairs.size() ? pairs[i] : std::vector<Rank>(), plan);
}

}  // namespace

void plan_trees(const PlanMember& owner, std::span<const PlanMember> relays, Plan& plan) {
  // The owner, the rest of its rack, the rest of its pod, and so on. Each feeds the next.
  std::vector<Unit> stages = cut_into_runs(relays, [&](const PlanMember& a, const PlanMember& b) {
    return shared_levels(a.place, owner.place) == shared_levels(b.place, owner.place);
  });
  stages.insert(stages.begin(), Unit(&owner, 1));
  for (const unsigned stripe : {0U, 1U}) {
    for (std::size_t i = 0; i < stages.size(); ++i) {
      std::vector<Rank> next;
      if (i + 1 < stages.size()) next.push_back(entry_of(stages[i + 1], stripe));
      spread(stages[i], stripe, lane_of(owner.rank, stripe), next, plan);
    }
  }
}

}  // namespace weightcast
