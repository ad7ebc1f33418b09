#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "plan/link_stats.h"
#include "plan/planner.h"
#include "plan/straggler_detector.h"

namespace weightcast {

// Keeps a transfer's plan in step with its members' health. Heartbeats and ticks go in, and routes
// come out. It moves a member once for an incident, and never once for a chunk.
class RouteController {
 public:
  struct Member {
    Rank rank = 0;
    std::uint64_t machine = 0;
    bool writes = false;
    bool owns = false;
    bool lacks_base = false;  // see PlanMember
  };

  RouteController(const std::vector<Member>& members, std::uint64_t total_bytes,
                  std::uint32_t batch_bytes);

  // A member has failed in part or in whole, or has begun to write late.
  void update(const Member& member);
  void on_heartbeat(Rank rank, const Heartbeat& heartbeat);
  // Every kHeartbeatPeriod. Time is counted in these, so a stall of the caller is nobody's silence.
  void tick();

  // The members whose routes have changed since the last call, with the new ones.
  Plan take_changes();
  [[nodiscard]] const Plan& plan() const { return plan_; }

  // Makes a writer a relay for good, however slow, since the others need what only it can get.
  void depend_on(Rank rank);

  // In the order of the plan.
  [[nodiscard]] std::vector<Rank> relays() const;
  [[nodiscard]] Slowness slowness(Rank rank) const;
  // Since its last heartbeat.
  [[nodiscard]] Seconds silence(Rank rank) const {
    return states_.at(rank).quiet_ticks * kHeartbeatPeriod;
  }
  // Some lane has lost its owner, and nobody who is left can go on.
  [[nodiscard]] bool starved() const { return starved_; }

 private:
  struct State {
    Member member;
    RelayRole role = RelayRole::relay;  // while it writes and is heard from
    Slowness slowness = Slowness::none;
    double rate = 0;
    std::uint64_t blamed_at = 0;  // in ticks
    std::uint64_t probation_ends = 0;
    std::size_t position = 0;
    bool complete = false;
    bool silent = false;
    bool starving = false;
    bool heard = false;
    bool needed = false;
    bool sent_slowly = false;  // when it was blamed for receiving slowly
    int quiet_ticks = 0;

    [[nodiscard]] bool relays() const {
      return member.writes && !silent && role == RelayRole::relay;
    }
  };

  [[nodiscard]] bool is_head(Rank rank) const;

  void step_aside(Rank rank);
  void fall_behind(State& state, RelayRole role);
  void recall_stragglers();
  void replan();

  void watch_silence();
  void watch_rates();
  void watch_starvation();
  void watch_probation();
  void blame(const StragglerDetector::Finding& finding);
  [[nodiscard]] bool is_worth_a_trial(double rate) const;
  void try_other_partners(Edge edge);
  void probe_head(const std::vector<StragglerDetector::Link>& links);
  void pardon_the_recovered(const std::vector<Reading>& readings, double best);
  void trade_places(Rank a, Rank b);

  Shape shape_ = Shape::ring;
  double total_bytes_;
  double batch_bytes_;
  bool one_machine_ = true;
  std::map<Rank, State> states_;
  std::vector<Rank> order_;
  Plan plan_;
  Plan announced_;
  bool stale_ = true;  // the plan
  LinkStats link_stats_;
  StragglerDetector detector_;
  std::uint64_t ticks_ = 0;
  std::size_t probes_ = 0;
  bool some_completed_ = false;  // since the last tick
  bool lost_an_owner_ = false;
  int starving_ticks_ = 0;
  bool starved_ = false;
};

}  // namespace weightcast
