#include "plan/route_controller.h"

#include <algorithm>
#include <cmath>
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
// Slowness that is over this soon is not worth telling the user of.
constexpr std::uint64_t kHiccup = 10;
// A disk that stalls more often than this is slow, however fast it is in between.
constexpr std::uint64_t kBetweenHiccups = 100;

// A rate is taken over enough heartbeats for this many batches to have passed.
constexpr double kBatchesPerWindow = 8;
constexpr double kShortestWindow = 3;
// A slow member at the head of a chain slows every link alike, so the only way to find it is to
// try another there. Each try costs a few milliseconds.
constexpr std::size_t kProbes = 2;
constexpr double kSecondsWorthATrial = 3;
// A new link is slow until its window has grown. Trying one should cost 2% at the most.
constexpr double kRoundTripsToReachRate = 15;
constexpr double kRoundTripsWorthATrial = 50 * kRoundTripsToReachRate;
// In ticks. An uplink that was slow with other members at both ends is left alone for so long.
constexpr std::uint64_t kBetweenCrossingTrials = 300;
constexpr Seconds kLeastLagWorthHelp{0.1};
constexpr std::size_t kMostTradesTried = 16;
constexpr double kRecoveredShare = 0.8;
// In a ring, a member that is blamed wrongly takes twice as long. So its link must first have cost
// this share of the job's time, which a busy processor's stutter seldom does.
constexpr double kLossWorthBlame = 0.03;
constexpr double kMostLossBeforeBlame = 20;  // in ticks

RelayRole first_role(const RouteController::Member& member) {
  return member.takes_part ? RelayRole::leaf : RelayRole::relay;
}

// The highest of very many readings is a burst, beside which healthy links look slow.
double best_of(std::vector<double> rates, Shape shape) {
  if (rates.empty()) return 0;
  const auto best = rates.begin() + (shape == Shape::trees ? std::ssize(rates) / 4 : 0);
  std::ranges::nth_element(rates, best, std::greater<>());
  return *best;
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
          .catches_up = state.late && !state.complete};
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
                       .catches_up = state.late && !state.complete,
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
  std::map<Rank, int> receivers;
  for (const auto& [rank, routes] : plan_) {
    const State& state = states_.at(rank);
    for (const Route& route : routes) {
      if (!state.complete && static_cast<double>(state.missing) > worth_a_new_link)
        ++receivers[route.upstream];
    }
  }
  std::multimap<Place, Rank> idle;
  std::vector<Rank> behind;
  for (const Rank rank : relays()) {
    const State& state = states_.at(rank);
    if (state.complete && !receivers.contains(rank)) idle.emplace(lineup_.place(rank), rank);
    if (!state.complete && !state.helper && static_cast<double>(state.missing) > worth_a_new_link)
      behind.push_back(rank);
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

void RouteController::watch_rates() {
  const double per_heartbeat = std::max(detector_.usual(), 1.0) * kHeartbeatPeriod.count();
  const double wanted =
      detector_.usual() > 0 ? kBatchesPerWindow * batch_bytes_ / per_heartbeat : 0;
  const std::vector<Reading> readings = link_stats_.read(static_cast<std::size_t>(std::clamp(
      std::ceil(wanted), kShortestWindow, static_cast<double>(LinkStats::kLongestWindow))));

  const std::vector<Rank> line = relays();
  const double least_loss =
      std::min(kLossWorthBlame * total_bytes_ / per_heartbeat, kMostLossBeforeBlame);
  std::vector<double> totals;
  std::vector<StragglerDetector::Link> links;
  for (Reading reading : readings) {
    const State& from = states_.at(reading.edge.from);
    const State& to = states_.at(reading.edge.to);
    // Loopback says nothing about a network, and an end that is going silent is another matter.
    if (!one_machine_ && from.member.machine == to.member.machine) continue;
    if (from.quiet_ticks > 2 || to.quiet_ticks > 2) continue;
    if (reading.age < kRoundTripsToReachRate * distance(reading.edge)) continue;
    totals.push_back(reading.total);
    if (!to.relays() || (!from.relays() && !is_head(reading.edge.from))) continue;
    const bool carries_half = shape_ == Shape::trees && plan_.at(reading.edge.to).size() == 2;
    reading.rate = carries_half ? 2 * reading.rate : reading.total;
    const bool dead_end = shape_ == Shape::chain && reading.edge.to == line.back();
    links.push_back({.reading = reading,
                     .costly_to_move = carries_half || dead_end,
                     .in_chain = shape_ == Shape::chain,
                     .dead_end = dead_end,
                     .least_loss = shape_ == Shape::ring ? least_loss : 0,
                     .crosses = !lineup_.are_together(reading.edge.from, reading.edge.to)});
  }

  const double best = best_of(std::move(totals), shape_);
  // Just after a change of plan, a straggler's link may be the only one that is old enough to read.
  pardon_the_recovered(readings, std::max(best, detector_.usual()));
  constexpr double kSlowFading = 0.998;
  full_rate_ = std::max(best, full_rate_ * kSlowFading);
  confirm_blame(links);
  const auto findings = detector_.examine(links, best);
  if (findings.empty()) probe_head(links);
  for (const StragglerDetector::Finding& finding : findings) {
    if (finding.kind != StragglerDetector::Finding::Kind::try_other_partners) {
      blame(finding);
    } else if (!lineup_.are_together(finding.edge.from, finding.edge.to)) {
      try_other_crossing(finding.edge, finding.rate);
    } else if (is_worth_a_trial(finding.rate)) {
      try_other_partners(finding.edge);
    }
  }
}

void RouteController::blame(const StragglerDetector::Finding& finding) {
  const bool upstream = finding.kind == StragglerDetector::Finding::Kind::blame_sender;
  const Rank rank = upstream ? finding.edge.from : finding.edge.to;
  State& state = states_.at(rank);
  const bool sent_slowly = detector_.suspects_uplink(rank);
  detector_.forget(rank);
  if (is_head(rank) || state.needed || !state.relays()) return;
  // Where stragglers have to wait, making most members wait would be for the worse.
  const auto writers =
      std::ranges::count_if(states_, [](const auto& s) { return s.second.member.writes; });
  if (shape_ != Shape::chain && 2 * (std::ssize(relays()) - 1) < writers) return;

  step_aside(rank);
  const Slowness of_network = upstream ? Slowness::uplink : Slowness::downlink;
  state.slowness = finding.disk ? Slowness::disk : of_network;
  state.rate = finding.rate;
  state.blamed_at = ticks_;
  state.rate_to_prove = finding.disk ? 0 : full_rate_;
  if (!finding.disk) ++links_blamed_;
  state.sent_slowly = sent_slowly && !finding.disk;
  // Any disk stalls now and then, and staying behind could double this member's time.
  if (finding.disk && !upstream &&
      (state.probation_ends == 0 || ticks_ > state.probation_ends + kBetweenHiccups)) {
    state.probation_ends = ticks_ + kHiccup;
  }
  fall_behind(state, upstream ? RelayRole::leaf : RelayRole::straggler);
}

// A trial sends again what one end has and the other lacks, which a short job cannot win back.
bool RouteController::is_worth_a_trial(double rate) const {
  return total_bytes_ > kSecondsWorthATrial * rate;
}

// Letting the two ends trade places gives each a new partner, and leaves the rest as they are.
void RouteController::try_other_partners(Edge edge) {
  const std::vector<Rank> line = relays_beside(edge.to);
  const bool can_trade = !is_head(edge.from) && !detector_.suspects({edge.to, edge.from});
  if (can_trade && relays().size() > (shape_ == Shape::ring ? 2U : 1U)) {
    trade_places(edge.from, edge.to);
  } else if (const auto next = std::next(std::ranges::find(line, edge.to)); next != line.end()) {
    trade_places(edge.to, *next);
  }
}

// First the receiver and then the sender gives way to another of its own place. If the link is
// still slow then, the uplink is.
void RouteController::try_other_crossing(Edge edge, double rate) {
  if (total_bytes_ <
      (kSecondsWorthATrial + (kRoundTripsWorthATrial * distance(edge).count())) * rate)
    return;
  auto& tried = crossings_tried_[{lineup_.place(edge.from), lineup_.place(edge.to)}];
  for (const bool is_sender : {false, true}) {
    std::optional<std::uint64_t>& at = tried.at(is_sender ? 1 : 0);
    const Rank end = is_sender ? edge.from : edge.to;
    const std::vector<Rank> line = relays_beside(end);
    if ((at && ticks_ < *at + kBetweenCrossingTrials) || is_head(end) || line.size() < 2) continue;
    at = ticks_;
    const bool takes_last = line.back() != end && (shape_ == Shape::trees || is_sender);
    trade_places(end, takes_last ? line.back() : line[line.back() == end ? line.size() - 2 : 1]);
    return;
  }
}

void RouteController::probe_head(const std::vector<StragglerDetector::Link>& links) {
  const std::vector<Rank> line = relays();
  if (shape_ != Shape::chain || probes_ >= kProbes || probes_ + 1 >= line.size()) return;
  // At the head it would have to take the deltas as well as the whole chunks.
  if (states_.at(line[probes_ + 1]).member.lacks_base || states_.at(line[probes_ + 1]).late ||
      !lineup_.are_together(line.front(), line[probes_ + 1]))
    return;
  // Nor should a long link have to start again.
  if (probes_ + 2 < line.size() && distance({line[probes_ + 1], line[probes_ + 2]}) > kFarAway)
    return;
  for (const StragglerDetector::Link& link : links) {
    const Reading& head = link.reading;
    if (head.edge.to != line.front() || link.crosses || !head.pressed || head.reader_busy) continue;
    if (!is_worth_a_trial(std::max(head.rate, head.compressed_rate)) ||
        !detector_.is_idle_but_for(head.edge.from))
      return;
    // The head is not what limits the chain if another gets far less, or cannot keep up with it.
    if (std::ranges::any_of(links, [&](const auto& l) {
          return l.reading.rate < kRecoveredShare * head.rate ||
                 (l.reading.pressed && l.reading.edge.from == line.front());
        }))
      return;
    detector_.suspect(head);
    trade_places(line.front(), line[++probes_]);
  }
}

void RouteController::confirm_blame(const std::vector<StragglerDetector::Link>& links) {
  constexpr double kFullShare = 0.7;
  std::map<Rank, double> totals;
  for (const StragglerDetector::Link& link : links)
    totals[link.reading.edge.to] = link.reading.total;
  if (totals.empty() || (shape_ == Shape::chain && totals.size() < relays().size())) return;
  std::vector<double> rates(totals.size());
  std::ranges::transform(totals, rates.begin(), [](const auto& item) { return item.second; });
  // Somewhere in large trees there is always a hitch.
  const auto slowest = rates.begin() + (shape_ == Shape::trees ? std::ssize(rates) / 4 : 0);
  std::ranges::nth_element(rates, slowest);
  for (auto& [rank, state] : states_) {
    if (state.rate_to_prove == 0 || *slowest < kFullShare * state.rate_to_prove) continue;
    state.rate_to_prove = 0;
    stale_ = true;  // its Placement
  }
}

void RouteController::pardon_the_recovered(const std::vector<Reading>& readings, double best) {
  for (const Reading& reading : readings) {
    State& state = states_.at(reading.edge.to);
    if (state.role != RelayRole::straggler) continue;
    if (ticks_ < state.probation_ends) {
      // It shares its upstream's uplink, so only its disk's own rate says anything.
      if (reading.disk_rate <= detector_.usual()) continue;
      state.role = RelayRole::relay;
      state.slowness = Slowness::none;
      stale_ = true;
    } else if (reading.rate > kRecoveredShare * best &&
               reading.rate * kRecoveredShare * kRecoveredShare > state.rate) {
      // It is still behind, so nobody may depend on it, but it no longer holds up a slower one.
      state.role = RelayRole::leaf;
      // A full uplink delays acknowledgements, so it slows what comes in until it is left idle.
      if (ticks_ - state.blamed_at <= kHiccup)
        state.slowness = state.sent_slowly ? Slowness::uplink : Slowness::none;
      stale_ = true;
    }
  }
}

void RouteController::watch_probation() {
  stale_ = stale_ || std::ranges::any_of(
                         states_, [&](const auto& s) { return s.second.probation_ends == ticks_; });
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
