#include "plan/reachability.h"

namespace weightcast {

bool Reachability::record(Rank receiver, const Flow& flow, bool heard) {
  // By then both ends have called, and the receiver twice, so one lost packet is not enough.
  constexpr int kHeartbeatsWithoutAnswer = 4;
  const Edge call{.from = receiver, .to = flow.peer};
  if (!flow.unanswered) failed_.erase(call);
  if (!flow.unanswered || !heard) {
    unanswered_.erase(call);
    return false;
  }
  if (++unanswered_[call] < kHeartbeatsWithoutAnswer) return false;
  failed_.insert(call);
  if (flow.reversed) return false;
  failed_.insert({.from = flow.peer, .to = receiver});
  return blocked_.insert(receiver, flow.peer);
}

void Reachability::forget(Rank rank) {
  std::erase_if(failed_, [&](Edge call) { return call.from == rank || call.to == rank; });
  blocked_.forget(rank);
}

std::vector<Rank> Reachability::unreached_by(Rank caller) const {
  std::vector<Rank> ranks;
  for (auto call = failed_.lower_bound({caller, 0}); call != failed_.end() && call->from == caller;
       ++call)
    ranks.push_back(call->to);
  return ranks;
}

}  // namespace weightcast
