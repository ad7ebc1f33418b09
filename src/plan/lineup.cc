#include "plan/lineup.h"

#include <algorithm>

namespace weightcast {

Lineup::Lineup(const std::vector<PlanMember>& members)
    : first_(members.empty() ? 0 : members.front().rank) {
  for (const PlanMember& member : members) spots_[member.rank] = {member.place, ++last_turn_};
}

const std::vector<Rank>& Lineup::order() const {
  if (!order_.empty()) return order_;
  std::vector<std::pair<const Spot*, Rank>> sorted;
  sorted.reserve(spots_.size());
  for (const auto& [rank, spot] : spots_) sorted.emplace_back(&spot, rank);
  std::ranges::stable_sort(sorted, [&, &home = place(first_)](const auto& a, const auto& b) {
    return a.first->place == b.first->place ? a.first->turn < b.first->turn
                                            : comes_before(a.first->place, b.first->place, home);
  });
  for (const auto& [spot, rank] : sorted) order_.push_back(rank);
  return order_;
}

void Lineup::set_place(Rank rank, const Place& place) {
  spots_.at(rank).place = place;
  order_.clear();
}

void Lineup::set_turn(Rank rank, std::uint32_t turn) {
  spots_.at(rank).turn = turn;
  last_turn_ = std::max(last_turn_, turn);
  order_.clear();
}

void Lineup::swap(Rank a, Rank b) {
  std::swap(spots_.at(a).turn, spots_.at(b).turn);
  order_.clear();
}

}  // namespace weightcast
