#pragma once

#include <fmt/core.h>

#include <functional>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/io_watchdog.h"

namespace weightcast {

// What bounds a blocking call that waits for someone else.
struct WaitLimits {
  static constexpr std::chrono::milliseconds kCheckPeriod{25};

  Seconds silence;       // for which the other side may say nothing
  IoWatchdog& watchdog;  // for the part of the work that is on a disk
  // Called at least every kCheckPeriod while waiting. It throws Failure to end the call.
  std::function<void()> check;

  // For work that has nothing else to be ended by.
  static WaitLimits until_stopped(Seconds silence, IoWatchdog& watchdog) {
    return {silence, watchdog, [&watchdog] {
              if (watchdog.stopped()) watchdog.step();
            }};
  }

  [[noreturn]] void fail_silent() const {
    fail(ErrorCode::network, fmt::format("nothing was heard for {:g} s", silence.count()), "");
  }

  void sleep_until(Clock::time_point end) const {
    for (check(); Clock::now() < end; check()) {
      std::this_thread::sleep_until(std::min(end, Clock::now() + kCheckPeriod));
    }
  }
};

// Adds up waiting, but for time in which this process was itself stopped.
class Stopwatch {
 public:
  // Returns the sum so far. Call it after each wait of at most WaitLimits::kCheckPeriod.
  Seconds lap() {
    const Clock::time_point now = Clock::now();
    return waited_ +=
           std::min<Seconds>(now - std::exchange(last_, now), 2 * WaitLimits::kCheckPeriod);
  }

 private:
  Clock::time_point last_ = Clock::now();
  Seconds waited_{};
};

}  // namespace weightcast
