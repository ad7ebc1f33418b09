#include "plan/gateway_trial.h"

namespace weightcast {

void GatewayTrial::tick(std::uint64_t bytes_held) {
  // In ticks. Streams open in the first part of a stage, and the second is measured.
  constexpr int kToSettle = 10;
  constexpr int kToMeasure = 10;
  constexpr double kPeriodsWorthATrial = 20;
  constexpr double kGainWorthTheUplinks = 1.25;
  if (stage_ >= Stage::gateways) return;
  if (++ticks_ == kToSettle) held_when_settled_ = bytes_held;
  if (ticks_ < kToSettle + kToMeasure) return;
  ticks_ = 0;
  const double gain = static_cast<double>(bytes_held) - static_cast<double>(held_when_settled_);
  if (stage_ == Stage::trying) {
    stage_ = gain >= kGainWorthTheUplinks * gain_of_gateways_ ? Stage::all : Stage::gateways;
  } else if (static_cast<double>(total_bytes_ - bytes_held) > kPeriodsWorthATrial * gain) {
    gain_of_gateways_ = gain;
    stage_ = Stage::trying;
  }
}

}  // namespace weightcast
