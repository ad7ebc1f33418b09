#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "plan/link_stats.h"

namespace weightcast {

// Works out which member is to blame for a slow link.
//
// From one link, a slow uplink and a slow downlink look alike. So the first slow link is only a
// suspicion, and its ends are given other partners, which costs a healthy group next to nothing.
// A member is blamed when it has been slow with two partners, and some other link was much faster
// at the same time. That last condition is what keeps a slowdown of the whole cluster from being
// laid on whoever happens to be measured. A link between two places is never enough for blame: its
// end must then prove slow within its own place.
class StragglerDetector {
 public:
  struct Link {
    Reading reading;              // with `rate` scaled to what a whole healthy link would carry
    bool costly_to_move = false;  // another partner would be costly, so gather more evidence first
    bool in_chain = false;
    bool dead_end = false;  // the receiver supplies nobody
    // What it has to lose in one stretch, in heartbeats at the usual rate, before an end is blamed.
    double least_loss = 0;
    bool crosses = false;             // from one place to another, so an uplink may be what is slow
    double least_loss_for_trial = 0;  // as `least_loss`, before its ends try other partners
  };
  struct Finding {
    enum class Kind : std::uint8_t { try_other_partners, blame_sender, blame_receiver };
    Kind kind = Kind::try_other_partners;
    Edge edge;
    double rate = 0;
    bool disk = false;
  };

  // Once a heartbeat. `best` is the highest rate at which any member is receiving.
  // It finds one trial, or verdicts on links that have no member in common.
  std::vector<Finding> examine(const std::vector<Link>& links, double best);
  // Notes a link that may be slow although there is no faster one to compare it with.
  void suspect(const Reading& reading);
  // Drops all evidence that involves this member.
  void forget(Rank rank);

  [[nodiscard]] bool suspects(Edge edge) const;
  // Whether a link from this member has been slow, and none has had the usual rate since.
  [[nodiscard]] bool suspects_uplink(Rank rank) const { return slow_senders_.contains(rank); }
  // Whether no trial is under way, except perhaps of this member's own links.
  [[nodiscard]] bool is_idle_but_for(Rank upstream) const;
  // The best rate of late, which a link is also compared with.
  [[nodiscard]] double usual() const { return usual_; }

 private:
  struct Suspicion {
    Reading reading;
    bool crosses = false;
    bool contrasted = false;  // a much faster link was seen beside it
    bool tried = false;
    bool sender_cleared = false;
    bool receiver_cleared = false;
    int age = 0;
  };

  void note_slow_senders(const std::vector<Link>& links);
  void clear_the_fast(const std::vector<Link>& links);
  [[nodiscard]] bool shares_an_end(Edge edge) const;
  [[nodiscard]] std::optional<Finding> blame_for(const Link& link) const;
  [[nodiscard]] std::optional<Finding> blame_by_elimination(const std::vector<Link>& links) const;

  std::vector<Suspicion> suspicions_;
  std::map<Edge, double> losses_;  // of the links that were slow at the last heartbeat
  std::set<Rank> slow_senders_;
  double usual_ = 0;
};

}  // namespace weightcast
