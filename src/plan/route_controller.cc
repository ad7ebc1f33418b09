#include "plan/route_controller.h"

#include <algorithm>
#include <set>
#include <utility>

namespace weightcast {
namespace {

// In ticks. Above TCP's least retransmission timeout, so one lost packet moves nobody.
constexpr int kSilence = 4;
// Before its first heartbeat, a member may still be taking in a large manifest.
constexpr int kFirstSilence = 10;
// A member that was away for longer would hold back whoever depended on it.
constexpr int kShortAbsence = 8;
constexpr int kStarvation = 20;
constexpr Seconds kLeastLagWorthHelp{0.1};
constexpr std::size_t kMostTradesTried = 16;

RelayRole first_role(const RouteController::Member& member) {
  return member.takes_part ? RelayRole::leaf : RelayRole::relay;
}

}  // namespace

RouteController::RouteController(const std::vector<Member>& members, std::uint64_t total_bytes,
                                 std::uint32_t batch_bytes)
    : total_bytes_(static_cast<double>(total_bytes)), batch_bytes_(batch_bytes) {
  std::vector<PlanMember> planned;
  std::set<std::uint64_t> machines;
  for (const Member& member : members) {
    const RelayRole role = first_role(member);
    states_[member.rank] = {.member = member, .role = role};
    if (member.writes || member.owns) machines.insert(member.machine);
    lost_an_owner_ = lost_an_owner_ || member.lost_its_files;
    planned.push_back({.rank = member.rank,
                       .machine = member.machine,
                       .role = member.writes ? role : RelayRole::none,
                       .owns = member.owns || member.lost_its_files,
                       .lacks_base = member.lacks_base,
                       .place = member.place});
  }
  one_machine_ = machines.size() == 1;
  shape_ = choose_shape(planned);
  std::ranges::stable_sort(planned, {}, [&](const PlanMember& member) {
    return states_[member.rank].member.name_order;
  });
  lineup_ = Lineup(arrange(planned));
  for (const Rank rank : lineup_.order()) states_[rank].position = lineup_.turn(rank);
}

void RouteController::update(const Member& member) {
  State& state = states_.at(member.rank);
  if (member.place != lineup_.place(member.rank)) {
    lineup_.set_place(member.rank, member.place);
    stale_ = true;
  }
  if (state.member.writes == member.writes && state.member.owns == member.owns) return;
  if (state.member.owns && !member.owns) lost_an_owner_ = true;
  if (state.relays() && !member.writes) step_aside(member.rank);
  if (member.writes && !state.member.writes) {
    state = {.position = state.position, .late = true};
    announced_.erase(member.rank);
    reachability_.forget(member.rank);
    if (shape_ != Shape::ring && !member.owns) lineup_.move_to_back(member.rank);
  }
  state.member = member;
  detector_.forget(member.rank);
  stale_ = true;
}

void RouteController::restore(Rank rank, const std::optional<Placement>& placement) {
  announced_[rank] = {};  // which no member's is
  stale_ = true;
  if (!placement) return;
  State& state = states_.at(rank);
  lineup_.set_turn(rank, placement->turn);
  if (!state.needed && placement->role != RelayRole::none) state.role = placement->role;
  state.slowness = placement->slowness;
  state.rate = static_cast<double>(placement->rate);
  state.late = placement->catches_up;
}

void RouteController::shelter(Rank coordinator) {
  if (shape_ != Shape::trees) return;
  sheltered_ = coordinator;
  if (states_.at(coordinator).relays()) step_aside(coordinator);
}

void RouteController::assume_silent(Rank rank) {
  if (shape_ != Shape::ring && !is_head(rank)) lineup_.move_to_back(rank);
  states_.at(rank).silent = true;
  stale_ = true;
}

void RouteController::on_heartbeat(Rank rank, const Heartbeat& heartbeat) {
  const auto found = states_.find(rank);
  if (found == states_.end()) return;
  State& state = found->second;
  if (std::exchange(state.silent, false)) {
    if (state.quiet_ticks > kShortAbsence && !state.complete) fall_behind(state, RelayRole::leaf);
    stale_ = true;
  }
  if (heartbeat.assembled && !std::exchange(state.complete, true)) some_completed_ = true;
  state.heard = true;
  state.quiet_ticks = 0;
  state.starving = heartbeat.starving;
  state.missing = heartbeat.missing;
  link_stats_.record(rank, heartbeat);
  for (const Flow& flow : heartbeat.in) {
    const auto upstream = states_.find(flow.peer);
    const bool heard =
        upstream != states_.end() && upstream->second.heard && upstream->second.quiet_ticks <= 2;
    if (reachability_.record(rank, flow, heard)) stale_ = true;
  }
}

void RouteController::tick() {
  ++ticks_;
  // Only those that wait for the relays are concerned.
  if (some_completed_ &&
      std::ranges::any_of(states_, [](const auto& s) { return s.second.role != RelayRole::relay; }))
    stale_ = true;
  if (std::exchange(some_completed_, false) && shape_ == Shape::trees) assign_helpers();
  watch_silence();
  if (!stale_) watch_rates();
  watch_starvation();
  watch_probation();
}

Plan RouteController::take_changes() {
  Plan changes;
  if (!stale_) return changes;
  replan();
  for (const auto& [rank, state] : states_) {
    const std::pair now(plan_[rank], placement(rank));
    const auto [known, is_first] = announced_.try_emplace(rank, now);
    if (is_first ? !now.first.empty() : std::exchange(known->second, now) != now)
      changes[rank] = now.first;
  }
  return changes;
}

void RouteController::depend_on(Rank rank) {
  State& state = states_.at(rank);
  state.needed = true;
  if (std::exchange(state.role, RelayRole::relay) != RelayRole::relay) stale_ = true;
}

Placement RouteController::placement(Rank rank) const {
  const State& state = states_.at(rank);
  return {.turn = lineup_.turn(rank),
          .role = state.role,
          .slowness = slowness(rank),
          .rate = static_cast<std::uint64_t>(state.rate),
          .catches_up = state.catches_up()};
}

Slowness RouteController::slowness(Rank rank) const {
  const auto found = states_.find(rank);
  if (found == states_.end()) return Slowness::none;
  const State& state = found->second;
  const bool is_in_doubt = state.rate_to_prove > 0 || blames_too_many();
  return is_in_doubt && state.slowness != Slowness::disk ? Slowness::none : state.slowness;
}

// So many are more likely to have something in common.
bool RouteController::blames_too_many() const {
  return links_blamed_ > 2 && 3 * links_blamed_ > states_.size();
}

bool RouteController::suspects_the_network() const {
  return blames_too_many() || std::ranges::count_if(states_, [](const auto& s) {
                                return s.second.rate_to_prove > 0;
                              }) > 1;
}

// The one owner of a chain or of trees, which has no place to be moved to.
bool RouteController::is_head(Rank rank) const {
  return shape_ != Shape::ring && states_.at(rank).member.owns;
}

std::vector<Rank> RouteController::relays() const {
  std::vector<Rank> ranks = lineup_.order();
  std::erase_if(ranks, [&](Rank rank) { return !states_.at(rank).relays() || is_head(rank); });
  return ranks;
}

// The least that its round trip can be.
Seconds RouteController::distance(Edge edge) const {
  if (lineup_.are_together(edge.from, edge.to)) return {};
  return std::chrono::abs(states_.at(edge.from).member.round_trip -
                          states_.at(edge.to).member.round_trip);
}

std::vector<Rank> RouteController::relays_beside(Rank rank) const {
  std::vector<Rank> ranks = relays();
  std::erase_if(ranks, [&](Rank other) {
    return !lineup_.are_together(rank, other) || (other == sheltered_ && other != rank);
  });
  return ranks;
}

std::set<Rank> RouteController::gateways() const {
  const std::vector<Rank> line = relays();
  if (line.empty() || lineup_.are_together(line.front(), line.back())) return {};
  const std::size_t level = shared_levels(lineup_.place(line.front()), lineup_.place(line.back()));
  std::set<Rank> first{line.front()};
  for (std::size_t i = 1; i < line.size(); ++i) {
    if (shared_levels(lineup_.place(line[i - 1]), lineup_.place(line[i])) <= level)
      first.insert(line[i]);
  }
  return first;
}

// To be called while the member is still a relay. In a ring it keeps its turn. In trees the last
// relay of its place takes that turn, so that hardly anyone else moves.
void RouteController::step_aside(Rank rank) {
  if (shape_ == Shape::ring || is_head(rank)) return;
  if (shape_ == Shape::trees) trade_places(rank, relays_beside(rank).back());
  lineup_.move_to_back(rank);
}

void RouteController::fall_behind(State& state, RelayRole role) {
  if (shape_ == Shape::ring || !state.member.owns) state.role = role;
  stale_ = true;
}

void RouteController::recall_stragglers() {
  for (auto& [rank, state] : states_) state.role = first_role(state.member);
  recalled_ = stale_ = true;
}

void RouteController::trade_places(Rank a, Rank b) {
  lineup_.swap(a, b);
  stale_ = true;
}

void RouteController::replan() {
  if ((shape_ != Shape::chain || lost_an_owner_) && relays().empty()) recall_stragglers();
  for (bool parted = true; parted;) {
    plan_ = plan_as_lined_up();
    const std::vector<Edge> blocked = blocked_links(plan_);
    parted = std::ranges::any_of(blocked, [&](Edge edge) {
      return part_by_trading(edge, blocked.size()) || part_by_demoting(edge);
    });
  }
  link_stats_.follow(plan_);
  stale_ = false;
}

// Of those on which a relay depends.
std::vector<Edge> RouteController::blocked_links(const Plan& plan) const {
  std::vector<Edge> edges;
  if (reachability_.blocked().empty()) return edges;
  for (const auto& [rank, routes] : plan) {
    for (const Route& route : routes) {
      if (states_.at(rank).relays() && reachability_.blocked().contains(rank, route.upstream))
        edges.push_back({.from = route.upstream, .to = rank});
    }
  }
  return edges;
}

// Looks for a trade near either end that leaves fewer links `blocked`. A member that is blocked
// from several is likely to be from the next too, so it is not tried there.
bool RouteController::part_by_trading(Edge edge, std::size_t blocked) {
  constexpr std::ptrdiff_t kMostPairsOfRelay = 2;
  for (const Rank end : {edge.to, edge.from}) {
    if (!is_head(end) && reachability_.blocked().count_with(end) > kMostPairsOfRelay) return false;
  }
  for (const Rank end : {edge.to, edge.from}) {
    std::vector<Rank> others = relays_beside(end);
    const auto self = std::ranges::find(others, end);
    if (self == others.end()) continue;
    std::ranges::rotate(others, self);
    for (std::size_t i = 1; i < std::min(others.size(), kMostTradesTried); ++i) {
      lineup_.swap(end, others[i]);
      if (blocked_links(plan_as_lined_up()).size() < blocked) return true;
      lineup_.swap(end, others[i]);
    }
  }
  return false;
}

bool RouteController::part_by_demoting(Edge edge) {
  const BlockedPairs& blocked = reachability_.blocked();
  if (blocked.count_with(edge.from) > blocked.count_with(edge.to)) std::swap(edge.from, edge.to);
  if (recalled_ || relays().size() < 2) return false;
  return std::ranges::any_of(std::array{edge.to, edge.from}, [&](Rank rank) {
    State& state = states_.at(rank);
    if (is_head(rank) || state.needed || !state.relays()) return false;
    step_aside(rank);
    fall_behind(state, RelayRole::leaf);
    return true;
  });
}

Plan RouteController::plan_as_lined_up() const {
  std::vector<PlanMember> members;
  members.reserve(states_.size());
  for (const Rank rank : lineup_.order()) {
    const State& state = states_.at(rank);
    const bool writes = state.member.writes && !state.silent && !is_head(rank);
    // What a silent owner has already given out is best spread by a ring without it.
    members.push_back({.rank = rank,
                       .role = writes ? state.role : RelayRole::none,
                       .owns = state.member.owns && (!state.silent || is_head(rank)),
                       .complete = state.complete && !state.member.takes_part,
                       .rate = state.rate,
                       .position = state.position,
                       .on_probation = writes && state.role == RelayRole::straggler &&
                                       ticks_ < state.probation_ends,
                       .catches_up = state.catches_up(),
                       .place = lineup_.place(rank)});
  }
  Plan plan = make_plan(shape_, members, reachability_.blocked());
  for (const auto& [rank, state] : states_) {
    const auto& helper = state.helper;
    if (helper && state.relays() && states_.at(*helper).relays() && states_.at(*helper).complete &&
        !reachability_.blocked().contains(rank, *helper))
      plan[rank] = {{.upstream = *helper}};
  }
  return plan;
}

// A relay that a hitch has put behind gets its lane at half the rate, and so never catches up. But
// one that is done, and has nobody left to serve, can give it a whole link.
void RouteController::assign_helpers() {
  const double worth_a_new_link = kLeastLagWorthHelp.count() * detector_.usual();
  const auto is_behind = [&](const State& state) {
    return !state.complete && static_cast<double>(state.missing) > worth_a_new_link;
  };
  std::set<Rank> busy;
  for (const auto& [rank, routes] : plan_) {
    if (!is_behind(states_.at(rank))) continue;
    for (const Route& route : routes) busy.insert(route.upstream);
  }
  std::multimap<Place, Rank> idle;
  std::vector<Rank> behind;
  for (const Rank rank : relays()) {
    const State& state = states_.at(rank);
    if (state.complete && !busy.contains(rank)) idle.emplace(lineup_.place(rank), rank);
    if (!state.helper && is_behind(state)) behind.push_back(rank);
  }
  std::ranges::stable_sort(behind, std::greater<>(),
                           [&](Rank rank) { return states_.at(rank).missing; });
  for (const Rank rank : behind) {
    const auto helper = idle.find(lineup_.place(rank));
    if (helper == idle.end() || reachability_.blocked().contains(rank, helper->second)) continue;
    states_.at(rank).helper = idle.extract(helper).mapped();
    stale_ = true;
  }
}

void RouteController::watch_silence() {
  std::vector<Rank> quiet;
  std::size_t others = 0;
  for (auto& [rank, state] : states_) {
    ++state.quiet_ticks;
    if (state.silent || (!state.member.writes && !state.member.owns)) continue;
    if (state.quiet_ticks > (state.heard ? kSilence : kFirstSilence)) {
      quiet.push_back(rank);
    } else if (state.quiet_ticks <= 2) {
      ++others;
    }
  }
  // If most members seem to have fallen silent at once, the fault is more likely at this end.
  const bool convincing = quiet.size() <= others;
  for (const Rank rank : quiet) {
    State& state = states_.at(rank);
    if (!convincing && state.quiet_ticks <= kStarvation) continue;
    if (state.relays()) step_aside(rank);
    state.silent = true;
    detector_.forget(rank);
    stale_ = true;
  }
}

void RouteController::watch_starvation() {
  bool any_starving = false;
  bool may_be_supplied = !lost_an_owner_;
  bool any_straggler = false;
  for (const auto& [rank, state] : states_) {
    if (state.silent && (state.member.writes || state.member.owns)) may_be_supplied = true;
    if (!state.member.writes) continue;
    any_starving = any_starving || state.starving;
    may_be_supplied = may_be_supplied || !state.starving;
    any_straggler = any_straggler || state.role != RelayRole::relay;
  }
  // A straggler may hold the last copy of a chunk.
  const bool relays_starve = lost_an_owner_ && std::ranges::all_of(states_, [](const auto& s) {
                               return !s.second.relays() || s.second.starving;
                             });
  starving_ticks_ = any_starving && relays_starve ? starving_ticks_ + 1 : 0;
  if (starving_ticks_ <= kStarvation) return;
  if (any_straggler) {
    recall_stragglers();
    starving_ticks_ = 0;
  } else if (!may_be_supplied) {
    starved_ = true;
  }
}

}  // namespace weightcast
