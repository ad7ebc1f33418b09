// Whether a transfer uses deltas, from what the members have said of their bases.
#pragma once

#include "coordinator/plan_builder.h"

namespace weightcast {

struct BaseChoice {
  BaseSample sample;  // the commonest among those who make deltas
  bool is_unanimous = false;
};

// Nothing unless one member can make deltas and one can apply them.
std::optional<BaseChoice> choose_base(const TransferState& state,
                                      const std::vector<Answers>& answers);

}  // namespace weightcast
