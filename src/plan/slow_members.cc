// The part of the RouteController that finds slow members, moves them aside, and pardons them.
#include <algorithm>
#include <cmath>

#include "plan/route_controller.h"

namespace weightcast {
namespace {

// In ticks. Slowness that is over this soon is not worth telling the user of.
constexpr std::uint64_t kHiccup = 10;
constexpr double kLossOfHiccup = 5;  // in ticks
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
                     .crosses = !lineup_.are_together(reading.edge.from, reading.edge.to),
                     .least_loss_for_trial = overlooks_hiccups_ ? kLossOfHiccup : 0});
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
bool RouteController::is_worth_a_trial(double rate, Seconds round_trip) const {
  return total_bytes_ >
         (kSecondsWorthATrial + (kRoundTripsWorthATrial * round_trip.count())) * rate;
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
  if (!is_worth_a_trial(rate, distance(edge))) return;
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
  if (!may_probe_ || shape_ != Shape::chain || probes_ >= kProbes || probes_ + 1 >= line.size())
    return;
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
  if (std::ranges::none_of(states_, [](const auto& s) { return s.second.rate_to_prove > 0; }))
    return;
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

}  // namespace weightcast
