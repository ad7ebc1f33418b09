#pragma once

#include "control/context.h"
#include "swarm/swarm.h"

namespace weightcast {

// The part of one agent that tells all others from whom to take each object. No chunk passes
// through it, and it keeps nothing but the fetches that are going on: it asks who holds an object
// when the first agent wants it.
class Tracker : Pinned {
 public:
  explicit Tracker(const Context& context);

  void enrol(std::unique_ptr<Connection> connection, const Peer& peer);
  // It gives no duties before this, since the agents that hold an object may be yet to come.
  void settle();
  // Sends its agents there.
  void give_way_to(const Contact& tracker);

  [[nodiscard]] bool is_settled() const { return settled_; }
  [[nodiscard]] std::size_t size() const { return agents_.size(); }

 private:
  void on_message(Rank rank, const Envelope& envelope);
  void on_update(Rank rank, const msg::SwarmUpdate& update);
  void on_lost(Rank rank, const Error& error);
  void tick();
  void replan_soon();
  void replan();
  void look_up();
  void ask(TrackedAgent& agent, std::vector<ObjectId> objects) const;
  [[nodiscard]] std::uint64_t last_answered_lookup() const;
  void send_duties(Rank rank, msg::SwarmDuties duties);
  void send_counts();

  const Context& context_;
  TrackedAgents agents_;
  Swarm::Holders holders_;                     // of the objects that some swarm is concerned with
  std::map<ObjectId, std::uint64_t> lookups_;  // the serial under which each of those was asked for
  std::uint64_t serial_ = 0;
  std::map<ObjectId, Swarm> swarms_;
  bool settled_ = false;
  bool headcount_is_due_ = false;
  bool replan_is_due_ = false;
  Clock::time_point replanned_at_;
  Timer replan_;
  Timer ticker_;
  Timer forgiver_;
};

}  // namespace weightcast
