// What the coordinator knows of one transfer and of each member in it.
#pragma once

#include <algorithm>

#include "coordinator/membership_server.h"

namespace weightcast {

// In order. docs/design.md draws them. From `begin` to `compare` they are the SetupPhase's rounds.
enum class Phase : std::uint8_t {
  recover,  // after a takeover: the members say how far they have come
  begin,    // the members state their terms and describe their sources
  list,     // the sources list their files; in a pull, some member lists the origins
  mark,     // each member marks its destination
  look,     // each looks for the others' marks
  compare,  // sources hash the files that share a path
  copy,     // chunks flow, and members publish
  stop,     // the members tidy up
  done,     // the report has gone out
};

enum class Presence : std::uint8_t {
  active,
  joining,   // it goes through the rounds of the setup after the others
  failed,    // it does nothing more in this transfer
  expelled,  // it has been told to leave the group
  lost,
};
enum class CopyState : std::uint8_t {
  none,  // it wants none, or can no longer get one
  pending,
  published,
  stale,  // published, but it relays no more
};

struct MemberState {
  Presence presence = Presence::active;
  CopyState copy = CopyState::none;
  DestinationRole role = DestinationRole::none;
  Rank writer = 0;
  FilesState files = FilesState::none;
  Seconds may_return{};  // for how much longer the transfer waits for it to be active again

  // What is known of it.
  bool has_called = false;
  std::uint64_t session = 0;  // see msg::Begin
  bool resumed = true;    // false from the adoption of a plan until it has said how far it has come
  bool confirms = false;  // a follower that an earlier coordinator has sent its Confirm
  std::optional<CallPaths> paths;  // once it has begun this call
  bool call_unchecked = false;     // it joined during this transfer, and may be making another call
  bool in_place = false;           // its destination is its own source
  bool owns = false;               // it is the owner of some entry
  bool sealed = false;
  bool has_nccl = false;
  bool has_base = false;
  std::optional<Error> loss;  // why its files were lost
  msg::Counters counters;
  NodeReport report;

  [[nodiscard]] bool active() const { return presence == Presence::active; }
  [[nodiscard]] bool joining() const { return presence == Presence::joining; }
  [[nodiscard]] bool connected() const { return presence != Presence::lost; }
  [[nodiscard]] bool pending() const { return copy == CopyState::pending; }
  [[nodiscard]] bool published() const { return copy >= CopyState::published; }
  [[nodiscard]] bool writes() const { return role == DestinationRole::writer; }
  [[nodiscard]] bool follows(Rank rank) const {
    return role == DestinationRole::follower && writer == rank;
  }
  [[nodiscard]] bool has_files() const { return files == FilesState::offered; }
  [[nodiscard]] bool is_writing() const {
    return active() && writes() && (pending() || copy == CopyState::published);
  }
  [[nodiscard]] bool is_awaited() const { return pending() || may_return > Seconds(0); }
};

// With a quorum, the others wait only so long for a member that is late to call, or silent.
inline constexpr Seconds kGraceWithQuorum{2};

struct TransferState {
  using Test = std::function<bool(const MemberState&)>;

  const Context& context;
  MembershipServer& group;
  const Roster& roster = group.roster();
  TransferId id = 0;
  Phase phase = Phase::begin;
  std::vector<MemberState> members;  // by rank
  std::set<Rank> followed;           // that have, or had, followers
  msg::Terms terms;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::string revision;
  std::string destination;
  Clock::time_point began = context.loop.now();

  [[nodiscard]] Seconds elapsed() const { return context.loop.now() - began; }
  // Whether --min-members lets the transfer do with so many.
  [[nodiscard]] bool is_quorum(const Test& counts) const {
    const int least = context.options.min_members;
    return least > 0 && std::ranges::count_if(members, counts) >= least;
  }
  [[nodiscard]] std::string describe(Rank rank) const { return weightcast::describe(roster, rank); }

  [[nodiscard]] std::vector<Rank> ranks_where(const Test& is) const {
    std::vector<Rank> ranks;
    for (Rank rank = 0; rank < members.size(); ++rank) {
      if (is(members[rank])) ranks.push_back(rank);
    }
    return ranks;
  }

  // It searches on from the member that it found last, `hint`. So asking after every message costs
  // one pass over the group in all.
  [[nodiscard]] bool any(const Test& is, std::size_t& hint) const {
    for (std::size_t left = members.size(); left > 0; --left, hint = (hint + 1) % members.size()) {
      if (is(members[hint])) return true;
    }
    return false;
  }

  void send(Rank rank, const Message& message) const { group.send(rank, make_frame(id, message)); }
  void send_to(const std::vector<Rank>& ranks, const Message& message,
               Broadcaster::Effect effect = Broadcaster::Effect::at_once) const {
    group.broadcaster().send(ranks, {make_frame(id, message)}, effect);
  }

  void follow(Rank follower, Rank writer) {
    members[follower].role = DestinationRole::follower;
    members[follower].writer = writer;
    followed.insert(writer);
  }

  // Puts a member out of the group, since its later calls would pair up with the wrong ones too.
  void expel(Rank rank, const Error& error) {
    MemberState& member = members[rank];
    member.report.error = error;
    member.may_return = {};
    member.presence = Presence::expelled;
    send(rank, msg::Farewell{error});
  }
};

// Is told what the coordinator sees of a transfer.
class TransferObserver : public Interface {
 public:
  virtual void on_phase(const TransferState& state) = 0;
  // The loss of a member comes as its Failed.
  virtual void on_message(const TransferState& state, Rank rank, const Message& message) = 0;
};

}  // namespace weightcast
