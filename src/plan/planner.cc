#include "plan/planner.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace weightcast {
namespace {

// A short chain has fewer connections, and an idle uplink at its end for stragglers.
constexpr std::size_t kLongestChain = 32;

bool is_relay(const PlanMember& member) { return member.role == RelayRole::relay; }

std::vector<Rank> relays_behind_owner(const std::vector<PlanMember>& members) {
  std::vector<Rank> relays;
  for (const PlanMember& member : members) {
    if (is_relay(member) && !member.owns) relays.push_back(member.rank);
  }
  return relays;
}

void plan_ring(std::vector<PlanMember> order, Plan& plan) {
  const auto last_relay = [&] {
    return std::ranges::find_if(order.rbegin(), order.rend(), is_relay);
  };
  if (last_relay() == order.rend()) return;
  Rank previous = last_relay()->rank;
  for (const PlanMember& member : order) {
    if (!is_relay(member)) continue;
    std::vector<Route>& routes = plan[member.rank];
    if (previous != member.rank)
      routes.push_back({.upstream = std::exchange(previous, member.rank)});
  }

  std::ranges::stable_sort(order, {}, &PlanMember::position);
  // Ending on a relay gives every owner a relay after it.
  std::ranges::rotate(order, last_relay().base());
  std::vector<Route> entering;
  for (const PlanMember& member : order) {
    if (is_relay(member)) {
      std::ranges::move(std::exchange(entering, {}), std::back_inserter(plan[member.rank]));
    } else if (member.owns) {
      entering.push_back({member.rank, {lane_of(member.rank, 0), lane_of(member.rank, 1)}});
    }
  }
}

void plan_chain(Rank owner, const std::vector<PlanMember>& members, Plan& plan) {
  Rank end = owner;
  for (const Rank relay : relays_behind_owner(members)) {
    plan[relay] = {{.upstream = std::exchange(end, relay)}};
  }
  std::vector<PlanMember> slow = members;
  std::ranges::stable_sort(slow, std::greater<>(), &PlanMember::rate);
  Rank slowest = end;
  for (const PlanMember& member : slow) {
    if (member.role == RelayRole::leaf || member.on_probation) {
      plan[member.rank] = {{.upstream = end}};
    } else if (member.role == RelayRole::straggler) {
      plan[member.rank] = {{.upstream = std::exchange(slowest, member.rank)}};
    }
  }
}

// Each tree is a heap: first the relays at even (or odd) places, then the others as its leaves.
void plan_trees(Rank owner, const std::vector<Rank>& relays, Plan& plan) {
  for (const unsigned stripe : {0U, 1U}) {
    std::vector<Rank> heap;
    for (std::size_t i = stripe; i < relays.size(); i += 2) heap.push_back(relays[i]);
    for (std::size_t i = 1 - stripe; i < relays.size(); i += 2) heap.push_back(relays[i]);
    for (std::size_t i = 0; i < heap.size(); ++i) {
      const Rank upstream = i == 0 ? owner : heap[(i - 1) / 2];
      std::vector<Route>& routes = plan[heap[i]];
      if (routes.empty() || routes.back().upstream != upstream) routes.push_back({upstream});
      routes.back().lanes.push_back(lane_of(owner, stripe));
    }
  }
}

// From the relay before it, which in a ring it was taking from already.
void feed_probationers(const std::vector<PlanMember>& members, Plan& plan) {
  const auto last = std::ranges::find_if(members.rbegin(), members.rend(), is_relay);
  if (last == members.rend()) return;
  Rank previous = last->rank;
  for (const PlanMember& member : members) {
    if (is_relay(member)) previous = member.rank;
    if (member.on_probation) plan.try_emplace(member.rank, std::vector<Route>{{previous}});
  }
}

// Once the relays are complete, each of the others can have one to itself.
void share_out_relays(const std::vector<PlanMember>& members, Plan& plan) {
  std::vector<Rank> relays;
  for (const PlanMember& member : members) {
    if (is_relay(member) && !member.complete) return;
    if (is_relay(member)) relays.push_back(member.rank);
  }
  std::size_t taken = 0;
  for (const PlanMember& member : members) {
    if (relays.empty() || member.role == RelayRole::none || is_relay(member)) continue;
    // From the end, where a chain's first straggler is already.
    plan[member.rank] = {{.upstream = relays[relays.size() - 1 - (taken++ % relays.size())]}};
  }
}

}  // namespace

Shape choose_shape(const std::vector<PlanMember>& members) {
  if (std::ranges::count_if(members, &PlanMember::owns) != 1) return Shape::ring;
  std::map<std::uint64_t, int> relays_on;
  for (const PlanMember& member : members) {
    if (is_relay(member) && !member.owns && ++relays_on[member.machine] > 1) return Shape::chain;
  }
  return relays_on.size() > kLongestChain ? Shape::trees : Shape::chain;
}

std::size_t longest_way(const std::vector<PlanMember>& members) {
  const auto relays = static_cast<std::size_t>(std::ranges::count_if(members, is_relay));
  // An inner node of a tree sends each batch twice.
  return choose_shape(members) == Shape::trees ? 2 * std::bit_width(relays) : relays;
}

std::vector<PlanMember> arrange(std::vector<PlanMember> members) {
  if (std::ranges::count_if(members, &PlanMember::owns) == 1) {
    std::ranges::rotate(members, std::ranges::find_if(members, &PlanMember::owns));
  }
  std::ranges::stable_partition(
      members, [](const PlanMember& member) { return member.owns || !member.lacks_base; });
  std::map<std::uint64_t, std::size_t> first_seen;
  for (const PlanMember& member : members)
    first_seen.try_emplace(member.machine, first_seen.size());
  std::ranges::stable_sort(members, {}, [&](const PlanMember& member) {
    return std::pair(first_seen[member.machine], is_relay(member));
  });
  return members;
}

Plan make_plan(Shape shape, const std::vector<PlanMember>& members) {
  Plan plan;
  const auto owner = std::ranges::find_if(members, &PlanMember::owns);
  // Without their owner, chunks may be anywhere, and only a ring takes them everywhere.
  if (shape == Shape::ring || owner == members.end()) {
    plan_ring(members, plan);
  } else if (shape == Shape::chain) {
    plan_chain(owner->rank, members, plan);
  } else {
    plan_trees(owner->rank, relays_behind_owner(members), plan);
  }
  feed_probationers(members, plan);
  share_out_relays(members, plan);
  return plan;
}

std::set<Rank> upstreams_of(std::vector<Rank> ranks, const Plan& plan) {
  std::set<Rank> upstreams;
  while (!ranks.empty()) {
    const auto routes = plan.find(ranks.back());
    ranks.pop_back();
    if (routes == plan.end()) continue;
    for (const Route& route : routes->second) {
      if (upstreams.insert(route.upstream).second) ranks.push_back(route.upstream);
    }
  }
  return upstreams;
}

}  // namespace weightcast
