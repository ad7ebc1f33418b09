// Errors that several of the state machines report.
#pragma once

#include <fmt/core.h>

#include "base/fail.h"
#include "core/roster.h"

namespace weightcast {

inline Error loss_of(Rank rank, std::string_view how) {
  return make_error(ErrorCode::member_lost, fmt::format("rank {} was lost: {}", rank, how),
                    "see what happened to it, then run again to finish");
}

inline std::string silence_for(Seconds span) {
  return fmt::format("nothing was heard for {:g} s", span.count());
}

}  // namespace weightcast
