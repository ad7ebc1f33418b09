#pragma once

#include <vector>

#include "core/planner.h"
#include "engine/coordinator/books.h"
#include "engine/coordinator/negotiation.h"

namespace weightcast {

// Rank 0's side of a transfer while the bytes flow: it plans, plans again around members that
// fail, passes on the seals, and tells followers when their writer is done. No byte passes through
// it. Each call throws Failure if the job cannot go on.
class Supervision {
 public:
  // Sends every member its Start.
  Supervision(Books& books, Agreement agreement);

  void on_sealed(Rank rank);
  void on_published(Rank rank);
  // The books say that a member has failed in some way.
  void on_setback();

  // The members that are still to get their copy.
  [[nodiscard]] std::vector<Rank> awaited() const;

 private:
  [[nodiscard]] Plan plan() const;
  void require_every_lane() const;
  void release_seal_if_due();
  void confirm(const std::function<bool(const Standing&)>& is_ready);

  Books& books_;
  std::vector<Witness> witnesses_;
  Plan plan_;
  bool seal_released_ = false;
};

}  // namespace weightcast
