#pragma once

#include "live/live_node.h"

namespace weightcast {

// The nodes that fetch one version against one base, and the node from which they get it, which is
// its owner. It is one transfer, whose routes a RelayPlan keeps.
class Cohort : Pinned {
 public:
  struct Terms {
    TransferId id = 0;
    Sequence version = 0;
    Sequence base = 0;
    std::uint64_t selection = 0;
    std::uint64_t bytes = 0;
  };

  // `nodes` must outlive this.
  Cohort(const Terms& given, LiveNodes& nodes) : terms(given), nodes_(nodes) {}
  // Its members are free for another.
  ~Cohort();

  void add(Rank rank);
  // Before the node is erased, or when it has failed.
  void remove(Rank rank);
  // Whether a member is at work, so that another may as well join it.
  [[nodiscard]] bool is_moving() const;

  void on_heartbeat(Rank rank, const Heartbeat& heartbeat);
  // Every kHeartbeatPeriod.
  void tick();
  // Follows what has become of its nodes. False once it has no work left, or nobody to take from.
  [[nodiscard]] bool replan(Clock::time_point now);
  // After that: for those that fetch, and those that they take from.
  void add_duties(std::map<Rank, msg::Duties>& duties) const;

  const Terms terms;

 private:
  [[nodiscard]] bool fetches(Rank rank) const { return nodes_.at(rank).fetching == terms.id; }
  [[nodiscard]] bool can_own(Rank rank) const;
  [[nodiscard]] std::optional<Rank> choose_owner() const;
  void start_plan(Rank owner, Clock::time_point now);

  LiveNodes& nodes_;
  // Those that are complete stay for as long as they hold the version, and may be taken from.
  std::set<Rank> members_;
  std::optional<Rank> owner_;
  std::unique_ptr<RelayPlan> plan_;
  bool needs_new_plan_ = false;
};

}  // namespace weightcast
