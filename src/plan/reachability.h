#pragma once

#include <map>
#include <vector>

#include "plan/link_stats.h"

namespace weightcast {

// Learns from the receivers' heartbeats who cannot connect to whom.
class Reachability {
 public:
  // For each of a receiver's links. Returns whether it has shown another pair to be blocked. Only
  // an upstream that is `heard` from could have answered.
  bool record(Rank receiver, const Flow& flow, bool heard);
  // It is another process now, perhaps on another host.
  void forget(Rank rank);

  [[nodiscard]] const BlockedPairs& blocked() const { return blocked_; }
  // Those that have not answered this member's calls.
  [[nodiscard]] std::vector<Rank> unreached_by(Rank caller) const;

 private:
  std::map<Edge, int> unanswered_;  // for so many heartbeats in a row
  std::set<Edge> failed_;           // from the caller
  BlockedPairs blocked_;
};

}  // namespace weightcast
