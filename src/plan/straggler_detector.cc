#include "plan/straggler_detector.h"

#include <algorithm>
#include <utility>

namespace weightcast {
namespace {

// A link is slow below this share of another's rate. Ordinary drift stays well above it.
constexpr double kSlowShare = 0.65;
// In heartbeats: how long evidence is kept, a trial is given, and a costly link is watched.
constexpr int kMemory = 100;
constexpr int kTrialLength = 10;
constexpr int kWatchPeriods = 3;
// The usual rate halves in about a second unless it is seen again.
constexpr double kFading = 0.93;

bool is_slower(double rate, double than) { return rate < kSlowShare * than; }

// Text, zeros and deltas may shrink so far that an end is busy while its link is nearly empty.
bool is_slow_link(const Reading& reading, double usual) {
  const bool is_only_compressed =
      (reading.reader_busy || reading.writer_busy) && !is_slower(reading.compressed_rate, usual);
  return is_slower(reading.rate, usual) && !is_only_compressed;
}

bool holds_up(const Reading& reading, double usual) {
  return reading.broken || (reading.pressed && is_slow_link(reading, usual));
}

}  // namespace

std::vector<StragglerDetector::Finding> StragglerDetector::examine(const std::vector<Link>& links,
                                                                   double best) {
  usual_ = std::max(best, usual_ * kFading);
  for (Suspicion& suspicion : suspicions_) ++suspicion.age;
  clear_the_fast(links);
  note_slow_senders(links);

  std::vector<Finding> verdicts;
  std::set<Rank> involved;
  const auto involve = [&](Edge edge) {
    if (involved.contains(edge.from) || involved.contains(edge.to)) return false;
    involved.insert({edge.from, edge.to});
    return true;
  };
  std::optional<Finding> trial;
  std::map<Edge, double> earlier_losses = std::exchange(losses_, {});
  for (const Link& link : links) {
    const Reading& now = link.reading;
    if (!holds_up(now, usual_)) continue;
    const double loss = losses_[now.edge] =
        earlier_losses[now.edge] + (now.broken ? link.least_loss : 1 - (now.rate / usual_));
    if (const auto blame = blame_for(link)) {
      if (loss >= link.least_loss && involve(now.edge)) verdicts.push_back(*blame);
      continue;
    }

    auto known =
        std::ranges::find(suspicions_, now.edge, [](const Suspicion& s) { return s.reading.edge; });
    if (known == suspicions_.end())
      known = suspicions_.insert(known, {.reading = now, .crosses = link.crosses});
    known->contrasted = known->contrasted || now.broken || is_slower(now.rate, best);
    if (trial || !verdicts.empty() || (!now.broken && loss < link.least_loss_for_trial) ||
        (known->tried && known->age < kTrialLength) ||
        (link.costly_to_move && known->age < kWatchPeriods))
      continue;
    // A second slow link may only be waiting for the first one's other end to be cleared.
    if (known->age < kWatchPeriods && shares_an_end(now.edge)) continue;
    known->tried = true;
    known->age = 0;
    known->reading = now;
    trial = {.edge = now.edge, .rate = now.rate};
  }
  if (!verdicts.empty()) return verdicts;
  const std::optional<Finding> one = trial ? trial : blame_by_elimination(links);
  return one ? std::vector{*one} : verdicts;
}

void StragglerDetector::note_slow_senders(const std::vector<Link>& links) {
  for (const Link& link : links) {
    const Reading& now = link.reading;
    if (!is_slow_link(now, usual_)) {
      slow_senders_.erase(now.edge.from);
    } else if ((now.pressed || is_slower(now.rate, now.send_rate)) && !now.writer_busy) {
      slow_senders_.insert(now.edge.from);
    }
  }
}

void StragglerDetector::clear_the_fast(const std::vector<Link>& links) {
  for (Suspicion& suspicion : suspicions_) {
    const Reading& then = suspicion.reading;
    for (const Link& link : links) {
      const Edge edge = link.reading.edge;
      if (edge.from != then.edge.from && edge.to != then.edge.to) continue;
      if (link.reading.broken || !is_slower(then.rate, link.reading.rate)) continue;
      if (edge.from == then.edge.from) suspicion.sender_cleared = suspicion.contrasted = true;
      if (edge.to == then.edge.to) suspicion.receiver_cleared = true;
    }
  }
  std::erase_if(suspicions_, [](const Suspicion& suspicion) {
    return suspicion.age > kMemory || (suspicion.sender_cleared && suspicion.receiver_cleared);
  });
}

// Two slow links with one end in common may also be two other members' fault, so the earlier link's
// other end has to have proved fast. In a chain, an upstream behind a slow receiver has no way to.
std::optional<StragglerDetector::Finding> StragglerDetector::blame_for(const Link& link) const {
  const Reading& slow = link.reading;
  if (link.crosses) return std::nullopt;
  for (const Suspicion& earlier : suspicions_) {
    const Edge other = earlier.reading.edge;
    // A member that is just falling silent looks slow on all its links for a moment.
    if (other == slow.edge || earlier.age < kWatchPeriods - 1) continue;
    if (!earlier.contrasted) continue;
    if (other.to == slow.edge.to && !earlier.receiver_cleared &&
        (earlier.sender_cleared || link.in_chain)) {
      return Finding{Finding::Kind::blame_receiver, slow.edge, slow.rate,
                     slow.writer_busy || earlier.reading.writer_busy};
    }
    if (other.from == slow.edge.from && !earlier.sender_cleared && earlier.receiver_cleared &&
        !earlier.reading.writer_busy) {
      return Finding{Finding::Kind::blame_sender, slow.edge, slow.rate, slow.reader_busy};
    }
  }
  return std::nullopt;
}

// An upstream that a trial has left at the end of a chain will never have a second partner.
std::optional<StragglerDetector::Finding> StragglerDetector::blame_by_elimination(
    const std::vector<Link>& links) const {
  for (const Suspicion& suspicion : suspicions_) {
    const Reading& then = suspicion.reading;
    if (!suspicion.crosses && suspicion.tried && suspicion.contrasted &&
        suspicion.receiver_cleared && !then.writer_busy &&
        std::ranges::any_of(links, [&](const Link& link) {
          return link.dead_end && link.reading.edge == Edge{then.edge.to, then.edge.from};
        })) {
      return Finding{Finding::Kind::blame_sender, then.edge, then.rate, then.reader_busy};
    }
  }
  return std::nullopt;
}

void StragglerDetector::suspect(const Reading& reading) {
  suspicions_.push_back({.reading = reading, .tried = true});
}

void StragglerDetector::forget(Rank rank) {
  slow_senders_.erase(rank);
  std::erase_if(suspicions_, [&](const Suspicion& suspicion) {
    return suspicion.reading.edge.from == rank || suspicion.reading.edge.to == rank;
  });
}

bool StragglerDetector::shares_an_end(Edge edge) const {
  return std::ranges::any_of(suspicions_, [&](const Suspicion& suspicion) {
    const Edge other = suspicion.reading.edge;
    return suspicion.contrasted && (other.from == edge.from) != (other.to == edge.to);
  });
}

bool StragglerDetector::is_idle_but_for(Rank upstream) const {
  return std::ranges::all_of(suspicions_, [&](const Suspicion& suspicion) {
    return suspicion.reading.edge.from == upstream || suspicion.age > kTrialLength;
  });
}

bool StragglerDetector::suspects(Edge edge) const {
  return std::ranges::any_of(suspicions_,
                             [&](const Suspicion& s) { return s.reading.edge == edge; });
}

}  // namespace weightcast
