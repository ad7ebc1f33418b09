// Whether each member is making the call that its user meant it to make.
#pragma once

#include "coordinator/plan_builder.h"

namespace weightcast {

// Once all have begun.
void warn_of_odd_paths(const TransferState& state);
// Once all have listed. Under --require-all it throws Failure (source), and otherwise it warns.
void name_those_without_files(const TransferState& state, const std::vector<Answers>& all);

// Why a member that comes late cannot be let in, if so.
std::optional<Error> objection_to(const TransferState& state, Rank rank, const msg::Begin& begin);

}  // namespace weightcast
