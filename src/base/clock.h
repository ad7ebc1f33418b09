#pragma once

#include <algorithm>
#include <chrono>

#include "weightcast/report.h"

namespace weightcast {

using Clock = std::chrono::steady_clock;

// Caps the wait at a few years, so that "for ever" cannot overflow a deadline.
inline Clock::duration to_duration(Seconds seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::clamp(seconds, Seconds(0), Seconds(1e8)));
}

}  // namespace weightcast
