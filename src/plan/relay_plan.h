#pragma once

#include <functional>
#include <set>

#include "base/clock.h"
#include "plan/route_controller.h"

namespace weightcast {

// What a coordinator knows of a node that takes part in one transfer after another.
struct RelayNode {
  // In ticks, as in the RouteController.
  static constexpr int kSilence = 4;

  Peer peer;
  int unanswered = 0;  // ticks since it last spoke, if it has had reason to
  // What its earlier transfers have shown.
  std::optional<Placement> placement;
  Clock::time_point demoted_at;
  std::optional<Clock::time_point> probed_at;  // a chain of which it was part, for a slow head
  std::set<Rank> unreachable;

  [[nodiscard]] bool answers() const { return unanswered <= kSilence; }
  [[nodiscard]] bool relays() const {
    return placement.value_or(Placement{}).role == RelayRole::relay;
  }
  // On how many levels of their localities the two agree.
  [[nodiscard]] std::ptrdiff_t nearness_to(const RelayNode& other) const;
};

// The routes by which some nodes get one thing from its owner. When a node is added or the owner
// changes, another plan takes its place. As after a takeover, the nodes then keep their order, and
// the links that stay in the plan stay open.
class RelayPlan {
 public:
  using Find = std::function<RelayNode*(Rank)>;  // null for one that has left
  struct Terms {
    Rank owner = 0;
    std::vector<Rank> receivers;
    std::set<Rank> take_part;  // those of them that want only some chunks
    std::uint64_t bytes = 0;
    std::uint32_t batch_bytes = 0;
    // It is one of a model's many files. The receivers then stand as they are listed, and not as
    // they last stood in any plan.
    bool is_one_of_many = false;
  };

  RelayPlan(Find find, const Terms& terms, Clock::time_point now);

  // False if that leaves no relay, so that another shape may suit the rest.
  bool remove(Rank rank);
  void on_heartbeat(Rank rank, const Heartbeat& heartbeat) {
    controller_.on_heartbeat(rank, heartbeat);
  }
  // Every kHeartbeatPeriod. A node that `is_idle` sends no heartbeats, and is none the worse for
  // it.
  void tick(const std::function<bool(Rank)>& is_idle);
  // Writes what this transfer has shown into the nodes, but not the placement of one that has
  // `moved_on` to another.
  void remember(Clock::time_point now, const std::function<bool(Rank)>& moved_on);
  // Follows the events so far.
  void update() { controller_.take_changes(); }

  // The receivers, as they stand.
  [[nodiscard]] std::vector<Rank> order() const;
  // As of the last update().
  [[nodiscard]] std::vector<Route> routes(Rank rank) const;
  // Whether the plan has it take from an upstream that it is known not to reach.
  [[nodiscard]] bool is_cut_off(Rank rank, Rank upstream) const;

 private:
  std::vector<RouteController::Member> line_up(const Terms& terms);

  Find find_;
  Rank owner_;
  std::map<Rank, RouteController::Member> receivers_;
  RouteController controller_;
};

}  // namespace weightcast
