#pragma once

#include <map>
#include <set>

#include "wire/connection.h"

namespace weightcast {

// What the LiveCoordinator knows of one node. The publisher's own has rank 0.
struct LiveNode {
  // In ticks, as in the RouteController.
  static constexpr int kSilence = 4;

  std::unique_ptr<Connection> connection;
  bool subscribed = false;
  Peer peer;
  std::uint64_t selection = 0;
  std::set<Sequence> held;
  TransferId fetching = 0;
  msg::NodeUpdate update;      // its last
  std::optional<Error> error;  // until it has completed another version

  // What it has been sent.
  msg::Duties duties;
  Sequence announced = 0;
  std::optional<Digest> table;

  int unanswered = 0;  // ticks since it last spoke, if it has had reason to
  int resting = 0;     // ticks for which it is left alone, after an error
  // What its earlier transfers have shown.
  std::optional<Placement> placement;
  Clock::time_point demoted_at;
  std::set<Rank> unreachable;

  [[nodiscard]] Sequence newest() const { return held.empty() ? 0 : *held.rbegin(); }
  [[nodiscard]] bool answers() const { return unanswered <= kSilence; }
  [[nodiscard]] bool is_usable() const { return subscribed && answers() && resting == 0; }
  [[nodiscard]] bool covers(std::uint64_t wanted) const {
    return selection == 0 || selection == wanted;
  }
};

using LiveNodes = std::map<Rank, LiveNode>;

}  // namespace weightcast
