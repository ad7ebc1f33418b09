#include "plan/planner.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <ranges>
#include <tuple>
#include <utility>

#include "plan/trees.h"

namespace weightcast {
namespace {

// A short chain has fewer connections, and an idle uplink at its end for stragglers.
constexpr std::size_t kLongestChain = 32;

bool is_relay(const PlanMember& member) { return member.role == RelayRole::relay; }

std::vector<PlanMember> relays_behind_owner(std::vector<PlanMember> members) {
  std::erase_if(members, [](const PlanMember& member) { return !is_relay(member) || member.owns; });
  return members;
}

void plan_ring(std::vector<PlanMember> order, const BlockedPairs& blocked, Plan& plan) {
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
  std::deque<Rank> relays;  // from the next one on
  for (const PlanMember& member : order) {
    if (is_relay(member)) relays.push_back(member.rank);
  }
  for (const PlanMember& member : order) {
    if (is_relay(member)) {
      relays.push_back(relays.front());
      relays.pop_front();
    } else if (member.owns) {
      const auto reached = std::ranges::find_if(
          relays, [&](Rank relay) { return !blocked.contains(member.rank, relay); });
      plan[reached == relays.end() ? relays.front() : *reached].push_back(
          {member.rank, {lane_of(member.rank, 0), lane_of(member.rank, 1)}});
    }
  }
}

void plan_chain(const PlanMember& owner, const std::vector<PlanMember>& members,
                const BlockedPairs& blocked, Plan& plan) {
  const std::vector<PlanMember> relays = relays_behind_owner(members);
  Rank end = owner.rank;
  for (const PlanMember& relay : relays)
    plan[relay.rank] = {{.upstream = std::exchange(end, relay.rank)}};
  std::vector<PlanMember> slow = members;
  std::ranges::stable_sort(slow, std::greater<>(), &PlanMember::rate);
  Rank slowest = end;
  for (const PlanMember& member : slow) {
    if (member.role == RelayRole::none || is_relay(member)) continue;
    const bool is_leaf = member.role == RelayRole::leaf || member.on_probation;
    const Rank upstream = is_leaf ? end : slowest;
    if (!relays.empty() &&
        (member.place != relays.back().place || blocked.contains(member.rank, upstream)))
      continue;
    plan[member.rank] = {{.upstream = upstream}};
    if (!is_leaf) slowest = member.rank;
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

// Once the relays are complete, each of the others can have one to itself, as near as there is one.
void share_out_relays(Shape shape, const std::vector<PlanMember>& members,
                      const BlockedPairs& blocked, Plan& plan) {
  const auto is_early = [](const PlanMember& member) {
    return is_relay(member) && !member.catches_up;
  };
  if (std::ranges::any_of(members, [&](const auto& m) { return is_early(m) && !m.complete; }))
    return;
  std::vector<std::pair<const PlanMember*, int>> holders;  // with how many take from each
  // From the end, where a chain's first straggler is already.
  for (const PlanMember& member : std::views::reverse(members)) {
    if ((member.role != RelayRole::none && member.complete) ||
        (shape != Shape::ring && member.owns))
      holders.emplace_back(&member, 0);
  }
  if (std::ranges::none_of(holders, [](const auto& holder) { return is_relay(*holder.first); }))
    return;
  for (const PlanMember& member : members) {
    if (member.role == RelayRole::none || is_relay(member)) continue;
    auto& [holder, taken] = *std::ranges::max_element(holders, {}, [&](const auto& each) {
      const PlanMember& other = *each.first;
      return std::tuple(other.rank != member.rank, !blocked.contains(member.rank, other.rank),
                        is_relay(other), shared_levels(member.place, other.place), -each.second);
    });
    plan[member.rank] = {{.upstream = holder->rank}};
    if (!member.complete) ++taken;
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

bool comes_before(const Place& a, const Place& b, const Place& home) {
  return std::forward_as_tuple(shared_levels(b, home), a) <
         std::forward_as_tuple(shared_levels(a, home), b);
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
  const Place home = members.empty() ? Place() : members.front().place;
  std::ranges::stable_sort(members, [&](const PlanMember& a, const PlanMember& b) {
    return comes_before(a.place, b.place, home);
  });
  return members;
}

Plan make_plan(Shape shape, const std::vector<PlanMember>& members, const BlockedPairs& blocked) {
  Plan plan;
  const auto owner = std::ranges::find_if(members, &PlanMember::owns);
  // Without their owner, chunks may be anywhere, and only a ring takes them everywhere.
  if (shape == Shape::ring || owner == members.end()) {
    plan_ring(members, blocked, plan);
  } else if (shape == Shape::chain) {
    plan_chain(*owner, members, blocked, plan);
  } else {
    plan_trees(*owner, relays_behind_owner(members), plan);
  }
  feed_probationers(members, plan);
  share_out_relays(shape, members, blocked, plan);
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
