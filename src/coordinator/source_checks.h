// Members whose SRC is allowed, and may well be a mistake.
#pragma once

#include "coordinator/plan_builder.h"

namespace weightcast {

// Once all have begun.
void warn_of_odd_paths(const TransferState& state);
// Once all have listed. Under --require-all it throws Failure (source), and otherwise it warns.
void name_those_without_files(const TransferState& state, const std::vector<Answers>& all);

}  // namespace weightcast
