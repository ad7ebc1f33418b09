#include "plan/relay_plan.h"

#include <algorithm>

#include "base/strings.h"

namespace weightcast {
namespace {

// A transfer may be too short to find a slow node, so one that is found stays aside for so long.
constexpr std::chrono::seconds kDemotion{60};

}  // namespace

std::ptrdiff_t RelayNode::nearness_to(const RelayNode& other) const {
  const auto ours = split(peer.locality, '/');
  return std::ranges::mismatch(ours, split(other.peer.locality, '/')).in1 - ours.begin();
}

RelayPlan::RelayPlan(Find find, const Terms& terms, Clock::time_point now)
    : find_(std::move(find)),
      owner_(terms.owner),
      controller_(line_up(terms), terms.bytes, terms.batch_bytes) {
  // It has no manifest to take in, so its first heartbeat is due as soon as any other.
  const auto begin = [&](Rank rank) {
    find_(rank)->answers() ? controller_.on_heartbeat(rank, {}) : controller_.assume_silent(rank);
  };
  begin(owner_);
  if (terms.is_one_of_many) controller_.overlook_hiccups();
  // Each probe reopens links, which adds up over the many files of a model.
  if (std::ranges::all_of(terms.receivers, [&](Rank rank) {
        const auto& probed_at = find_(rank)->probed_at;
        return probed_at && now < *probed_at + kDemotion;
      }))
    controller_.forgo_probes();
  for (const auto& [rank, receiver] : receivers_) {
    const RelayNode& node = *find_(rank);
    if (!receiver.takes_part && node.placement && now < node.demoted_at + kDemotion) {
      Placement placement = *node.placement;
      placement.turn = controller_.placement(rank).turn;
      controller_.restore(rank, placement);
    }
    begin(rank);
  }
}

std::vector<RouteController::Member> RelayPlan::line_up(const Terms& terms) {
  std::vector<Rank> ranks{terms.owner};
  ranks.insert(ranks.end(), terms.receivers.begin(), terms.receivers.end());
  Roster roster;
  for (const Rank rank : ranks) roster.push_back(find_(rank)->peer);
  const Topology topology(roster);
  const auto count = static_cast<std::uint32_t>(ranks.size());

  std::vector<RouteController::Member> all;
  for (std::uint32_t at = 0; at < count; ++at) {
    const RelayNode& node = *find_(ranks[at]);
    const std::uint32_t usual_turn =
        node.placement ? node.placement->turn : UINT32_MAX - count + topology.name_order[at];
    all.push_back({.rank = ranks[at],
                   .machine = node.peer.contact.network,
                   .writes = at > 0,
                   .owns = at == 0,
                   .place = topology.places[at],
                   .name_order = terms.is_one_of_many ? at : usual_turn,
                   .round_trip = node.peer.round_trip,
                   .takes_part = terms.take_part.contains(ranks[at])});
    if (at > 0) receivers_[ranks[at]] = all.back();
  }
  return all;
}

bool RelayPlan::remove(Rank rank) {
  auto receiver = receivers_.extract(rank);
  if (!receiver) return true;
  receiver.mapped().writes = false;
  controller_.update(receiver.mapped());
  return !controller_.relays().empty();
}

void RelayPlan::tick(const std::function<bool(Rank)>& is_idle) {
  const auto stand_in = [&](Rank rank) {
    if (const RelayNode* node = find_(rank); node != nullptr && node->answers() && is_idle(rank))
      controller_.on_heartbeat(rank, {.span = kHeartbeatPeriod, .assembled = true});
  };
  for (const auto& [rank, receiver] : receivers_) stand_in(rank);
  stand_in(owner_);
  controller_.tick();
}

void RelayPlan::remember(Clock::time_point now, const std::function<bool(Rank)>& moved_on) {
  for (const auto& [rank, receiver] : receivers_) {
    RelayNode& node = *find_(rank);
    for (const Rank other : controller_.reachability().unreached_by(rank)) {
      if (controller_.reachability().blocked().contains(rank, other) && find_(other) != nullptr)
        node.unreachable.insert(other);
    }
    if (controller_.has_probed()) node.probed_at = now;
    if (receiver.takes_part || moved_on(rank)) continue;
    if (node.relays()) node.demoted_at = now;
    node.placement = controller_.placement(rank);
  }
}

std::vector<Rank> RelayPlan::order() const {
  std::vector<Rank> ranks;
  ranks.reserve(receivers_.size());
  for (const auto& [rank, receiver] : receivers_) ranks.push_back(rank);
  std::ranges::sort(ranks, {}, [&](Rank rank) { return controller_.placement(rank).turn; });
  return ranks;
}

std::vector<Route> RelayPlan::routes(Rank rank) const {
  const auto planned = controller_.plan().find(rank);
  std::vector<Route> routes;
  if (planned != controller_.plan().end()) routes = planned->second;
  // Whoever owns the thing here, its manifest has its chunks in rank 0's lanes.
  for (Route& route : routes) {
    for (Lane& lane : route.lanes) lane = lane_of(0, lane % 2);
  }
  return routes;
}

bool RelayPlan::is_cut_off(Rank rank, Rank upstream) const {
  return find_(rank)->unreachable.contains(upstream) &&
         std::ranges::count(routes(rank), upstream, &Route::upstream) > 0;
}

}  // namespace weightcast
