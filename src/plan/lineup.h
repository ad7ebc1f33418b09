#pragma once

#include <map>
#include <vector>

#include "plan/planner.h"

namespace weightcast {

// The order in which a plan takes the members. Whatever moves, each place stays in one piece.
class Lineup {
 public:
  Lineup() = default;
  // As arrange() has given them.
  explicit Lineup(const std::vector<PlanMember>& members);

  [[nodiscard]] const std::vector<Rank>& order() const;
  [[nodiscard]] const Place& place(Rank rank) const { return spots_.at(rank).place; }
  [[nodiscard]] bool are_together(Rank a, Rank b) const { return place(a) == place(b); }
  // See Placement.
  [[nodiscard]] std::uint32_t turn(Rank rank) const { return spots_.at(rank).turn; }

  void set_place(Rank rank, const Place& place);
  void set_turn(Rank rank, std::uint32_t turn);
  void move_to_back(Rank rank) { set_turn(rank, last_turn_ + 1); }
  // Both are in one place.
  void swap(Rank a, Rank b);

 private:
  struct Spot {
    Place place;
    std::uint32_t turn = 0;
  };

  std::map<Rank, Spot> spots_;
  Rank first_ = 0;  // whose place leads
  std::uint32_t last_turn_ = 0;
  mutable std::vector<Rank> order_;  // empty when it has to be sorted again
};

}  // namespace weightcast
