#pragma once

#include <cstdint>
#include <mutex>

#include "base/clock.h"

namespace weightcast {

// Shares one rate limit among streams. Thread-safe.
class Pacer {
 public:
  // 0 for no limit.
  explicit Pacer(std::uint64_t bytes_per_second) : rate_(static_cast<double>(bytes_per_second)) {}

  // Reserves the bytes, and returns when their turn comes.
  Clock::time_point book(std::uint64_t bytes, Clock::time_point now) {
    if (rate_ == 0) return now;
    // Sleeps run over, so a little lost time may be made up. An idle stream saves no more than
    // that.
    constexpr std::chrono::milliseconds kSlack{20};
    const std::scoped_lock lock(mutex_);
    const Clock::time_point turn = std::max(free_from_, now - kSlack);
    free_from_ = turn + to_duration(Seconds(static_cast<double>(bytes) / rate_));
    return turn;
  }

 private:
  double rate_;
  std::mutex mutex_;
  Clock::time_point free_from_;
};

}  // namespace weightcast
