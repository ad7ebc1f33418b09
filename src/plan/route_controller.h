#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "plan/lineup.h"
#include "plan/link_stats.h"
#include "plan/planner.h"
#include "plan/reachability.h"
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
    bool lost_its_files = false;
    Place place;
    std::uint32_t name_order = 0;  // see Topology
    Seconds round_trip{};          // see Peer
    bool takes_part = false;       // it wants only some chunks, so nobody may depend on it
  };

  RouteController(const std::vector<Member>& members, std::uint64_t total_bytes,
                  std::uint32_t batch_bytes);

  // A member has failed in part or in whole, or has begun to write late.
  void update(const Member& member);
  // After a takeover: where the last coordinator had put it. It is told its routes again.
  void restore(Rank rank, const std::optional<Placement>& placement);
  // Nobody is rerouted while the coordinator is being replaced, so in trees few should depend on
  // it.
  void shelter(Rank coordinator);
  // It has not rejoined, so it is out of the plan until its first heartbeat. Its turn is not known,
  // so no other takes that.
  void assume_silent(Rank rank);
  void on_heartbeat(Rank rank, const Heartbeat& heartbeat);
  // Every kHeartbeatPeriod. Time is counted in these, so a stall of the caller is nobody's silence.
  void tick();

  // The members whose routes or Placement have changed since the last call, with their routes.
  Plan take_changes();
  [[nodiscard]] const Plan& plan() const { return plan_; }

  // Makes a writer a relay for good, however slow, since the others need what only it can get.
  void depend_on(Rank rank);

  // Whether it has tried other members at the head of a chain, and to spare it that.
  [[nodiscard]] bool has_probed() const { return probes_ > 0; }
  void forgo_probes() { may_probe_ = false; }
  // For one of a series of transfers, in which what each trial sends again would add up.
  void overlook_hiccups() { overlooks_hiccups_ = true; }

  // In the order of the plan.
  [[nodiscard]] std::vector<Rank> relays() const;
  // Of those, the first in each of the widest places. Empty if there is only one place.
  [[nodiscard]] std::set<Rank> gateways() const;
  [[nodiscard]] Placement placement(Rank rank) const;
  // A link is laid on a member only once the others have reached their full rate without it.
  [[nodiscard]] Slowness slowness(Rank rank) const;
  // Whether moving several members aside has not done that, as when their links share an uplink.
  [[nodiscard]] bool suspects_the_network() const;
  [[nodiscard]] const Reachability& reachability() const { return reachability_; }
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
    double rate_to_prove = 0;  // the full one when its link was blamed, until the relays reach it
    std::uint64_t probation_ends = 0;
    std::size_t position = 0;
    bool complete = false;
    bool silent = false;
    bool starving = false;
    bool heard = false;
    bool needed = false;
    std::uint64_t missing = 0;   // see Heartbeat
    std::optional<Rank> helper;  // a complete relay from which it takes the rest
    bool late = false;           // it began to write after the others
    bool sent_slowly = false;    // when it was blamed for receiving slowly
    int quiet_ticks = 0;

    [[nodiscard]] bool catches_up() const { return late && !complete; }
    [[nodiscard]] bool relays() const {
      return member.writes && !silent && role == RelayRole::relay;
    }
  };

  [[nodiscard]] bool blames_too_many() const;
  [[nodiscard]] bool is_head(Rank rank) const;
  [[nodiscard]] Seconds distance(Edge edge) const;
  // The relays in a member's place with which it may trade, and itself, in order.
  [[nodiscard]] std::vector<Rank> relays_beside(Rank rank) const;

  void step_aside(Rank rank);
  void fall_behind(State& state, RelayRole role);
  void recall_stragglers();
  void replan();
  [[nodiscard]] Plan plan_as_lined_up() const;
  [[nodiscard]] std::vector<Edge> blocked_links(const Plan& plan) const;
  bool part_by_trading(Edge edge, std::size_t blocked);
  bool part_by_demoting(Edge edge);

  void assign_helpers();
  void watch_silence();
  void watch_starvation();

  // Finding slow members, in slow_members.cc.
  void watch_rates();
  void watch_probation();
  void blame(const StragglerDetector::Finding& finding);
  [[nodiscard]] bool is_worth_a_trial(double rate, Seconds round_trip = {}) const;
  void try_other_partners(Edge edge);
  void try_other_crossing(Edge edge, double rate);
  void probe_head(const std::vector<StragglerDetector::Link>& links);
  void confirm_blame(const std::vector<StragglerDetector::Link>& links);
  void pardon_the_recovered(const std::vector<Reading>& readings, double best);
  void trade_places(Rank a, Rank b);

  Shape shape_ = Shape::ring;
  double total_bytes_;
  double batch_bytes_;
  bool one_machine_ = true;
  std::map<Rank, State> states_;
  Lineup lineup_;
  std::optional<Rank> sheltered_;
  Plan plan_;
  std::map<Rank, std::pair<std::vector<Route>, Placement>> announced_;
  bool stale_ = true;  // the plan
  LinkStats link_stats_;
  StragglerDetector detector_;
  Reachability reachability_;
  // When each end of the way from one place to another was last given to another member.
  std::map<std::pair<Place, Place>, std::array<std::optional<std::uint64_t>, 2>> crossings_tried_;
  std::uint64_t ticks_ = 0;
  std::size_t probes_ = 0;
  bool may_probe_ = true;
  bool overlooks_hiccups_ = false;
  double full_rate_ = 0;          // the best of the last half minute or so
  std::size_t links_blamed_ = 0;  // members, for their links
  bool some_completed_ = false;   // since the last tick
  bool lost_an_owner_ = false;
  bool recalled_ = false;  // every writer has to relay
  int starving_ticks_ = 0;
  bool starved_ = false;
};

}  // namespace weightcast
