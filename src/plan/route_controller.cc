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
constexpr double kRecoveredShare = 0.8;
// In a ring, a member that is blamed wrongly takes twice as long. So its link must first have cost
// this share of the job's time, which a busy processor's stutter seldom does.
constexpr double kLossWorthBlame = 0.03;
constexpr double kMostLossBeforeBlame = 20;  // in ticks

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
    states_[member.rank].member = member;
    if (member.writes || member.owns) machines.insert(member.machine);
    planned.push_back({member.rank, member.machine,
                       member.writes ? RelayRole::relay : RelayRole::none, member.owns});
    planned.back().lacks_base = member.lacks_base;
  }
  one_machine_ = machines.size() == 1;
  shape_ = choose_shape(planned);
  for (const PlanMember& member : arrange(planned)) {
    states_[member.rank].position = order_.size();
    order_.push_back(member.rank);
  }
}

void RouteController::update(const Member& member) {
  State& state = states_.at(member.rank);
  if (state.member.writes == member.writes && state.member.owns == member.owns) return;
  if (state.member.owns && !member.owns) lost_an_owner_ = true;
  if (state.relays() && !member.writes) step_aside(member.rank);
  if (member.writes && !state.member.writes) {
    state = {.position = state.position};
    announced_.erase(member.rank);
    fall_behind(state, RelayRole::leaf);
  }
  state.member = member;
  detector_.forget(member.rank);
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
  link_stats_.record(rank, heartbeat);
}

void RouteController::tick() {
  ++ticks_;
  // Only those that wait for the relays are concerned.
  if (std::exchange(some_completed_, false) &&
      std::ranges::any_of(states_, [](const auto& s) { return s.second.role != RelayRole::relay; }))
    stale_ = true;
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
    const std::vector<Route>& routes = plan_[rank];
    if (std::exchange(announced_[rank], routes) != routes) changes[rank] = routes;
  }
  return changes;
}

void RouteController::depend_on(Rank rank) {
  State& state = states_.at(rank);
  state.needed = true;
  if (std::exchange(state.role, RelayRole::relay) != RelayRole::relay) stale_ = true;
}

Slowness RouteController::slowness(Rank rank) const {
  return states_.contains(rank) ? states_.at(rank).slowness : Slowness::none;
}

// The one owner of a chain or of trees, which has no place to be moved to.
bool RouteController::is_head(Rank rank) const {
  return shape_ != Shape::ring && states_.at(rank).member.owns;
}

std::vector<Rank> RouteController::relays() const {
  std::vector<Rank> ranks = order_;
  std::erase_if(ranks, [&](Rank rank) { return !states_.at(rank).relays() || is_head(rank); });
  return ranks;
}

// To be called while the member is still a relay. In a ring it keeps its place. In trees the last
// relay takes that place, so that hardly anyone else moves.
void RouteController::step_aside(Rank rank) {
  if (shape_ == Shape::ring || is_head(rank)) return;
  if (shape_ == Shape::trees) trade_places(rank, relays().back());
  std::erase(order_, rank);
  order_.push_back(rank);
}

void RouteController::fall_behind(State& state, RelayRole role) {
  if (shape_ == Shape::ring || !state.member.owns) state.role = role;
  stale_ = true;
}

void RouteController::recall_stragglers() {
  for (auto& [rank, state] : states_) state.role = RelayRole::relay;
  stale_ = true;
}

void RouteController::trade_places(Rank a, Rank b) {
  std::iter_swap(std::ranges::find(order_, a), std::ranges::find(order_, b));
  stale_ = true;
}

void RouteController::replan() {
  if ((shape_ != Shape::chain || lost_an_owner_) && relays().empty()) recall_stragglers();
  std::vector<PlanMember> members;
  members.reserve(order_.size());
  for (const Rank rank : order_) {
    const State& state = states_.at(rank);
    const bool writes = state.member.writes && !state.silent && !is_head(rank);
    // What a silent owner has already given out is best spread by a ring without it.
    members.push_back({.rank = rank,
                       .role = writes ? state.role : RelayRole::none,
                       .owns = state.member.owns && (!state.silent || is_head(rank)),
                       .complete = state.complete,
                       .rate = state.rate,
                       .position = state.position,
                       .on_probation = writes && state.role == RelayRole::straggler &&
                                       ticks_ < state.probation_ends});
  }
  plan_ = make_plan(shape_, members);
  link_stats_.follow(plan_);
  stale_ = false;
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
    totals.push_back(reading.total);
    if (!to.relays() || (!from.relays() && !is_head(reading.edge.from))) continue;
    const bool carries_half = shape_ == Shape::trees && plan_.at(reading.edge.to).size() == 2;
    reading.rate = carries_half ? 2 * reading.rate : reading.total;
    const bool dead_end = shape_ == Shape::chain && reading.edge.to == line.back();
    links.push_back({.reading = reading,
                     .costly_to_move = carries_half || dead_end,
                     .in_chain = shape_ == Shape::chain,
                     .dead_end = dead_end,
                     .least_loss = shape_ == Shape::ring ? least_loss : 0});
  }

  const double best = best_of(std::move(totals), shape_);
  // Just after a change of plan, a straggler's link may be the only one that is old enough to read.
  pardon_the_recovered(readings, std::max(best, detector_.usual()));
  const auto finding = detector_.examine(links, best);
  if (!finding) {
    probe_head(links);
  } else if (finding->kind == StragglerDetector::Finding::Kind::try_other_partners) {
    if (is_worth_a_trial(finding->rate)) try_other_partners(finding->edge);
  } else {
    blame(*finding);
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
  const std::vector<Rank> line = relays();
  const bool can_trade = !is_head(edge.from) && !detector_.suspects({edge.to, edge.from});
  if (can_trade && line.size() > (shape_ == Shape::ring ? 2U : 1U)) {
    trade_places(edge.from, edge.to);
  } else if (const auto next = std::next(std::ranges::find(line, edge.to)); next != line.end()) {
    trade_places(edge.to, *next);
  }
}

void RouteController::probe_head(const std::vector<StragglerDetector::Link>& links) {
  const std::vector<Rank> line = relays();
  if (shape_ != Shape::chain || probes_ >= kProbes || probes_ + 1 >= line.size()) return;
  // At the head it would have to take the deltas as well as the whole chunks.
  if (states_.at(line[probes_ + 1]).member.lacks_base) return;
  for (const StragglerDetector::Link& link : links) {
    const Reading& head = link.reading;
    if (head.edge.to != line.front() || !head.pressed || head.reader_busy) continue;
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
