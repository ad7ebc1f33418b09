#pragma once

#include <map>
#include <set>

#include "plan/relay_plan.h"
#include "wire/connection.h"

namespace weightcast {

// What the LiveCoordinator knows of one node. The publisher's own has rank 0.
struct LiveNode : RelayNode {
  std::unique_ptr<Connection> connection;
  bool subscribed = false;
  std::uint64_t selection = 0;
  std::set<Sequence> held;
  TransferId fetching = 0;
  msg::NodeUpdate update;      // its last
  std::optional<Error> error;  // until it has completed another version

  // What it has been sent.
  msg::Duties duties;
  Sequence announced = 0;
  std::optional<Digest> table;

  int resting = 0;  // ticks for which it is left alone, after an error

  [[nodiscard]] Sequence newest() const { return held.empty() ? 0 : *held.rbegin(); }
  [[nodiscard]] bool is_usable() const { return subscribed && answers() && resting == 0; }
  [[nodiscard]] bool covers(std::uint64_t wanted) const {
    return selection == 0 || selection == wanted;
  }
};

using LiveNodes = std::map<Rank, LiveNode>;

}  // namespace weightcast
