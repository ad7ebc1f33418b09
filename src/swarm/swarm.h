#pragma once

#include <list>

#include "plan/relay_plan.h"
#include "wire/connection.h"

namespace weightcast {

// Longer than a caller takes to ask for its next file.
inline constexpr Seconds kMemoryOfTakers{1};

// What a Tracker knows of one agent.
struct TrackedAgent : RelayNode {
  // In ticks. The origin is read again only once the agents that have the bytes have been silent
  // for so long, which a busy machine is not.
  static constexpr int kLongSilence = 15;

  std::unique_ptr<Connection> connection;
  std::optional<msg::SwarmDuties> duties;  // that it was last sent
  std::uint64_t asked = 0;                 // the serials of the last Lookup, and of its answer
  std::uint64_t answered = 0;
  // When each agent last took from it, of any object. Between two files of a model none does.
  std::map<Rank, Clock::time_point> takers;
  std::optional<Clock::time_point> took_at;  // from any other
  bool wants_census = false;

  [[nodiscard]] bool follows(Clock::time_point now) const {
    return took_at && now - *took_at < kMemoryOfTakers;
  }
  [[nodiscard]] bool may_return() const { return unanswered <= kLongSilence; }
};

using TrackedAgents = std::map<Rank, TrackedAgent>;

// The agents that fetch one object, and those that hold it. Those that are about equally far form a
// wave, which is one RelayPlan. A wave takes from a holder or from a member of an earlier wave, so
// one that comes late slows nobody. Only if there is neither does one of its members read the
// origin, and the others take from that one.
class Swarm : Pinned {
 public:
  using Duties = std::map<Rank, msg::SwarmDuties>;
  using Holders = std::map<ObjectId, std::set<Rank>>;

  // `agents` and `holders` must outlive this.
  Swarm(ObjectId id, TrackedAgents& agents, const Holders& holders)
      : id_(id), agents_(agents), holders_(holders) {}

  // True if that is news for the plan.
  bool on_update(Rank rank, const msg::SwarmUpdate::Object& update);
  // Before the agent is erased, or when it has lost the object.
  void remove(Rank rank);
  // Every kHeartbeatPeriod.
  void tick();

  // The object and its bases, whose holders must be known before newcomers are placed.
  [[nodiscard]] std::set<ObjectId> objects() const;
  [[nodiscard]] bool is_empty() const { return fetchers_.empty(); }
  // With `knows_holders`, it also places those that have come since the last call.
  void replan(Clock::time_point now, bool knows_holders);
  // After that: for those that fetch, and those that they take from.
  void add_duties(Duties& duties) const;

 private:
  struct Wave {
    std::optional<ObjectId> base;
    std::string rack;           // if it is for one rack only, in which somebody holds the object
    std::set<Rank> members;     // those that are complete stay until there is a new plan
    std::optional<Rank> owner;  // one of the members, if that reads the origin
    std::unique_ptr<RelayPlan> plan;
    bool needs_new_plan = false;
    Clock::time_point began;
    Clock::time_point owned_since;
    std::vector<Rank> joined;  // since the last plan, in order
  };
  using Waves = std::list<Wave>;

  [[nodiscard]] bool holds(Rank rank, const std::optional<ObjectId>& object) const;
  [[nodiscard]] std::set<std::string> racks_of_holders() const;
  [[nodiscard]] bool reads_origin(const Wave& wave) const;
  [[nodiscard]] std::uint64_t least_missing(const Wave& wave) const;
  [[nodiscard]] std::ptrdiff_t strangers_at(Rank rank, const Wave& wave) const;
  void leave_waves(Rank rank);
  void place_newcomers(Clock::time_point now);
  [[nodiscard]] bool awaits_a_leader(Waves::const_iterator wave, Clock::time_point now) const;
  void move_out_the_cut_off(Wave& wave);
  [[nodiscard]] std::vector<Rank> suppliers(Waves::const_iterator wave) const;
  [[nodiscard]] Rank choose_owner(Waves::const_iterator wave, Clock::time_point now) const;
  void start_plan(Wave& wave, Rank owner, Clock::time_point now);
  void replan(Waves::iterator wave, Clock::time_point now);

  ObjectId id_;
  TrackedAgents& agents_;
  const Holders& holders_;
  std::map<Rank, msg::SwarmUpdate::Object> fetchers_;
  std::vector<Rank> newcomers_;  // those of them that are in no wave yet
  Waves waves_;                  // oldest first
};

}  // namespace weightcast
