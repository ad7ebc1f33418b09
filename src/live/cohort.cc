#include "live/cohort.h"

#include <algorithm>

#include "base/strings.h"
#include "live/tensor_table.h"

namespace weightcast {
namespace {

// A transfer may be too short to find a slow node, so one that is found stays aside for so long.
constexpr std::chrono::seconds kDemotion{60};

std::ptrdiff_t shared_locality(const Peer& a, const Peer& b) {
  const auto ours = split(a.locality, '/');
  return std::ranges::mismatch(ours, split(b.locality, '/')).in1 - ours.begin();
}

}  // namespace

Cohort::~Cohort() {
  for (auto& [rank, node] : nodes_) {
    if (node.fetching == terms.id) node.fetching = 0;
  }
}

void Cohort::add(Rank rank) {
  nodes_.at(rank).fetching = terms.id;
  members_[rank] = {};
  has_newcomers_ = true;
}

void Cohort::remove(Rank rank) {
  if (rank == owner_) owner_.reset();
  auto member = members_.extract(rank);
  if (!member) return;
  if (fetches(rank)) nodes_.at(rank).fetching = 0;
  if (!std::exchange(member.mapped().writes, false)) return;
  controller_->update(member.mapped());
  // Another shape may suit those that are left.
  if (controller_->relays().empty()) has_newcomers_ = true;
}

bool Cohort::is_moving() const {
  return std::ranges::any_of(members_, [&](const auto& member) {
    return fetches(member.first) && nodes_.at(member.first).answers();
  });
}

void Cohort::on_heartbeat(Rank rank, const Heartbeat& heartbeat) {
  if (controller_) controller_->on_heartbeat(rank, heartbeat);
}

// A node from which nobody takes sends no heartbeats, and is none the worse for it.
void Cohort::tick() {
  if (!controller_) return;
  const auto stand_in = [&](Rank rank) {
    const LiveNode& node = nodes_.at(rank);
    if (node.answers() && !fetches(rank) &&
        std::ranges::count(node.duties.transfers, terms.id, &msg::Duties::Transfer::id) == 0)
      controller_->on_heartbeat(rank, {.span = kHeartbeatPeriod, .assembled = true});
  };
  for (const auto& [rank, member] : members_) stand_in(rank);
  if (owner_) stand_in(*owner_);
  controller_->tick();
}

bool Cohort::can_own(Rank rank) const {
  const LiveNode& node = nodes_.at(rank);
  return node.is_usable() && node.covers(terms.selection) && node.held.contains(terms.version);
}

// Deltas matter most, and then that the trainer is spared.
std::optional<Rank> Cohort::choose_owner() const {
  std::set<Rank> unreachable;
  const Peer* first = nullptr;
  for (const auto& [rank, member] : members_) {
    if (!fetches(rank)) continue;
    const LiveNode& node = nodes_.at(rank);
    unreachable.insert(node.unreachable.begin(), node.unreachable.end());
    if (first == nullptr) first = &node.peer;
  }
  const auto merit = [&](Rank rank) {
    const LiveNode& node = nodes_.at(rank);
    return std::tuple(!unreachable.contains(rank), node.held.contains(terms.base), rank != 0,
                      node.placement.value_or(Placement{}).role == RelayRole::relay, rank == owner_,
                      shared_locality(node.peer, *first), -std::ssize(node.duties.transfers));
  };
  std::optional<Rank> best;
  for (const auto& [rank, node] : nodes_) {
    if (first != nullptr && can_own(rank) && (!best || merit(rank) > merit(*best))) best = rank;
  }
  return best;
}

bool Cohort::replan(Clock::time_point now) {
  std::vector<Rank> gone;
  bool has_work = false;
  for (const auto& [rank, member] : members_) {
    LiveNode& node = nodes_.at(rank);
    if (fetches(rank) && node.newest() >= terms.version) {
      node.fetching = 0;
      on_heartbeat(rank, {.assembled = true});
    }
    if (!fetches(rank) && !node.held.contains(terms.version)) gone.push_back(rank);
    has_work = has_work || fetches(rank);
  }
  remember(now);
  if (!has_work) return false;
  for (const Rank rank : gone) remove(rank);

  const auto is_cut_off = [&, owner = owner_.value_or(0)](const auto& member) {
    const auto routes = controller_->plan().find(member.first);
    return nodes_.at(member.first).unreachable.contains(owner) && fetches(member.first) &&
           routes != controller_->plan().end() &&
           std::ranges::count(routes->second, owner, &Route::upstream) > 0;
  };
  const bool must_change = std::exchange(has_newcomers_, false) || !owner_ || !can_own(*owner_);
  if (must_change || std::ranges::any_of(members_, is_cut_off)) {
    const std::optional<Rank> owner = choose_owner();
    if (!owner) return false;
    if (must_change || owner != owner_) start_controller(*owner, now);
  }
  controller_->take_changes();
  return true;
}

void Cohort::remember(Clock::time_point now) {
  for (const auto& [rank, member] : members_) {
    if (!member.writes) continue;
    LiveNode& node = nodes_.at(rank);
    for (const Rank other : controller_->reachability().unreached_by(rank)) {
      if (controller_->reachability().blocked().contains(rank, other) && nodes_.contains(other))
        node.unreachable.insert(other);
    }
    if (member.takes_part || (node.fetching != 0 && !fetches(rank))) continue;
    if (node.placement.value_or(Placement{}).role == RelayRole::relay) node.demoted_at = now;
    node.placement = controller_->placement(rank);
  }
}

// As after a takeover: the members keep their order, and the links that stay in the plan stay open.
void Cohort::start_controller(Rank owner, Clock::time_point now) {
  std::erase_if(members_, [&](const auto& member) { return !fetches(member.first); });
  owner_ = owner;
  std::vector<Rank> ranks{owner};
  for (const auto& [rank, member] : members_) ranks.push_back(rank);
  Roster roster;
  for (const Rank rank : ranks) roster.push_back(nodes_.at(rank).peer);
  const Topology topology(roster);
  const auto count = static_cast<std::uint32_t>(ranks.size());

  std::vector<RouteController::Member> all;
  for (std::uint32_t at = 0; at < count; ++at) {
    const LiveNode& node = nodes_.at(ranks[at]);
    all.push_back({.rank = ranks[at],
                   .machine = node.peer.contact.network,
                   .writes = at > 0,
                   .owns = at == 0,
                   .place = topology.places[at],
                   .name_order = node.placement ? node.placement->turn
                                                : UINT32_MAX - count + topology.name_order[at],
                   .round_trip = node.peer.round_trip,
                   .takes_part = at > 0 && node.selection != terms.selection});
    if (at > 0) members_[ranks[at]] = all.back();
  }
  controller_ = std::make_unique<RouteController>(all, terms.bytes, kLiveChunkBytes);
  for (const RouteController::Member& member : all) {
    const LiveNode& node = nodes_.at(member.rank);
    if (member.writes && !member.takes_part && node.placement &&
        now < node.demoted_at + kDemotion) {
      Placement placement = *node.placement;
      placement.turn = controller_->placement(member.rank).turn;
      controller_->restore(member.rank, placement);
    }
    // It has no manifest to take in, so its first heartbeat is due as soon as any other.
    node.answers() ? controller_->on_heartbeat(member.rank, {})
                   : controller_->assume_silent(member.rank);
  }
}

void Cohort::add_duties(std::map<Rank, msg::Duties>& duties) const {
  std::map<Rank, std::vector<Route>> involved;
  for (const auto& [rank, member] : members_) {
    if (!fetches(rank)) continue;
    const auto planned = controller_->plan().find(rank);
    std::vector<Route>& routes = involved[rank];
    if (planned != controller_->plan().end()) routes = planned->second;
    for (Route& route : routes) {
      involved.try_emplace(route.upstream);
      // Whoever owns the version here, a table's chunks are in rank 0's lanes.
      for (Lane& lane : route.lanes) lane = lane_of(0, lane % 2);
    }
  }
  for (auto& [rank, routes] : involved)
    duties[rank].transfers.push_back({terms.id, terms.version, terms.base, std::move(routes)});
}

}  // namespace weightcast
