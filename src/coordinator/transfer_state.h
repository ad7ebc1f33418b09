// What rank 0 knows of each member during one transfer.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "control/context.h"
#include "wire/frame.h"

namespace weightcast {

struct MemberState {
  bool connected = true;
  bool active = true;         // it still does what it is asked
  std::optional<Error> loss;  // why it was last made inactive
  Seconds may_return{};       // how much longer a restart is waited for

  std::optional<CallPaths> paths;  // once it has begun this call
  bool unproven = false;           // it joined during this transfer, and may be making another call
  bool expelled = false;

  bool wants_copy = false;  // and can still get one
  bool has_files = false;   // its listing is part of the manifest
  bool owns = false;        // it is the owner of some entry
  bool in_place = false;
  bool writes = false;
  bool sees_source = false;     // its destination is the source of a broadcast
  std::optional<Rank> follows;  // the member whose work gives it its copy

  bool left_out = false;  // of a gather, which went ahead without its files
  bool has_manifest = false;
  bool sealed = false;
  bool published = false;
  bool copy_spoiled = false;  // since it was published, so it relays no more
  bool has_nccl = false;
  msg::Counters counters;
  NodeReport report;

  [[nodiscard]] bool is_writing() const { return active && writes && wants_copy && !copy_spoiled; }
};

struct TransferState {
  const Context& context;
  const Roster& roster;
  TransferId id;
  std::function<void(Rank, Frame)> send_frame;

  std::vector<MemberState> members;  // by rank
  msg::Terms terms;
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::string revision;
  std::string destination;
  Clock::time_point began = Clock::now();

  void send(Rank rank, const Message& message) const { send_frame(rank, make_frame(id, message)); }
  // Puts a member out of the group, since its later calls would pair up with the wrong ones too.
  void expel(Rank rank, const Error& error) {
    MemberState& member = members[rank];
    member.report.error = error;
    member.may_return = {};
    member.expelled = true;
    send(rank, msg::Farewell{error});
  }
  [[nodiscard]] std::string describe(Rank rank) const { return weightcast::describe(roster, rank); }

  [[nodiscard]] std::vector<Rank> ranks_where(
      const std::function<bool(const MemberState&)>& is) const {
    std::vector<Rank> ranks;
    for (Rank rank = 0; rank < members.size(); ++rank) {
      if (is(members[rank])) ranks.push_back(rank);
    }
    return ranks;
  }

  void send_to(const std::vector<Rank>& ranks, const Message& message) const {
    const Frame frame = make_frame(id, message);
    for (const Rank rank : ranks) send_frame(rank, frame);
  }
};

}  // namespace weightcast
