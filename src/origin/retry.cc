#include "origin/retry.h"

#include <cmath>

#include "base/system.h"

namespace weightcast {
namespace {

constexpr Seconds kFirstRetry{0.1};
constexpr Seconds kLongestRetry{8};
// The Hub's limits last five minutes, and a large group may meet two in a row.
constexpr Seconds kLongestThrottling{660};
// A member that has never reached an origin most likely has no route to it.
constexpr Seconds kTimeToFindRoute{1};
constexpr int kMostGarbledReplies = 5;

}  // namespace

std::optional<Seconds> Backoff::after(const RetryableError& error, Seconds idle,
                                      Clock::time_point now) {
  if (failures_++ == 0) failing_since_ = now - to_duration(idle);
  const Seconds failing = now - failing_since_;
  if (error.kind != RetryableError::Kind::unreachable) has_answered_ = true;
  told_to_wait_ += error.pause;

  const bool hopeless =
      (!has_answered_ && failing > kTimeToFindRoute) || failing > timeout_ + told_to_wait_ ||
      (error.kind == RetryableError::Kind::garbled && ++garbled_ >= kMostGarbledReplies);
  if (told_to_wait_ > kLongestThrottling || (most_tries_ > 0 ? failures_ >= most_tries_ : hopeless))
    return std::nullopt;
  // At random, so that members that failed together do not come back together.
  const double share = 0.5 + (static_cast<double>(random_number() % 512) / 1024);
  const Seconds own = std::min(
      {kFirstRetry * std::pow(2, std::min(failures_ - 1, 16)), kLongestRetry, timeout_ / 4});
  return error.pause + (own * share);
}

void Backoff::on_progress() {
  has_answered_ = true;
  failures_ = garbled_ = 0;
  told_to_wait_ = {};
}

}  // namespace weightcast
