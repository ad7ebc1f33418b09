#include "plan/stream_count.h"

#include <algorithm>

namespace weightcast {
namespace {

// A doubling that gains less than this only adds to the origin's load.
constexpr double kLeastGain = 1.25;

}  // namespace

void StreamCount::on_piece(int epoch, double rate, std::size_t busy) {
  if (epoch != epoch_) return;
  if (allowed_ < aim_) {
    if (busy >= allowed_) ++allowed_;
    return;
  }
  sum_of_rates_ += rate;
  if (++pieces_ == aim_ && (aim_ < most_ || rate_before_doubling_ > 0)) judge(sum_of_rates_);
}

void StreamCount::judge(double total_rate) {
  if (total_rate < kLeastGain * rate_before_doubling_) most_ = aim_ = aim_before_doubling_;
  rate_before_doubling_ = aim_ < most_ ? total_rate : 0;
  aim_before_doubling_ = aim_;
  allowed_ = aim_ = std::min(2 * aim_, most_);
  start_epoch();
}

void StreamCount::on_throttled() {
  if (rate_before_doubling_ > 0) aim_ = aim_before_doubling_;
  rate_before_doubling_ = 0;
  most_ = aim_;
  allowed_ = (allowed_ + 1) / 2;
  start_epoch();
}

void StreamCount::start_epoch() {
  ++epoch_;
  pieces_ = 0;
  sum_of_rates_ = 0;
}

}  // namespace weightcast
