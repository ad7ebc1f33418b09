// Failures of an origin that may pass, and when to try again.
#pragma once

#include <optional>

#include "base/wait_limits.h"
#include "weightcast/error.h"

namespace weightcast {

class RetryableError : public Failure {
 public:
  enum class Kind : std::uint8_t {
    unreachable,  // no connection
    silent,       // no answer on one, or its loss
    garbled,      // a reply that is wrong
    broken,       // it says that it has a fault, or cuts the connection
    throttled,    // it asks for fewer requests
  };

  RetryableError(Kind of_kind, Error error, Seconds asked_pause = {})
      : Failure(std::move(error)), kind(of_kind), pause(asked_pause) {}

  Kind kind;
  Seconds pause;  // that the origin asked for
};

class Backoff {
 public:
  // A `most_tries` of 0 leaves the end to `wait`, and to what the failures look like.
  explicit Backoff(Seconds timeout, int most_tries = 0)
      : timeout_(timeout), most_tries_(most_tries) {}

  // How long to wait before the next try. Empty if there is to be none. `idle` is for how long the
  // failed one had got nowhere.
  std::optional<Seconds> after(const RetryableError& error, Seconds idle,
                               Clock::time_point now = Clock::now());
  void on_progress();

  // In a row.
  [[nodiscard]] int failures() const { return failures_; }

 private:
  Seconds timeout_;
  int most_tries_;
  bool has_answered_ = false;
  int failures_ = 0;
  int garbled_ = 0;
  Clock::time_point failing_since_;
  Seconds told_to_wait_{};
};

// Calls `attempt` until it returns, or `backoff` has had enough of its Setbacks.
template <class Attempt>
auto persist(Backoff backoff, const WaitLimits& wait, const Attempt& attempt) {
  while (true) {
    const Clock::time_point began = Clock::now();
    try {
      return attempt();
    } catch (const RetryableError& error) {
      const auto pause = backoff.after(error, Clock::now() - began);
      if (!pause) throw;
      wait.sleep_until(Clock::now() + to_duration(*pause));
    }
  }
}

// A route that drops packets is told from a slow one by this.
inline constexpr Seconds kTimeToConnect{5};

}  // namespace weightcast
