#include "plan/piece_size.h"

#include <algorithm>
#include <cmath>

namespace weightcast {
namespace {

constexpr double kLongestPieceSeconds = 1;
constexpr double kShortestPieceSeconds = 0.05;
constexpr double kFirstPiece = 4;
constexpr std::size_t kLargestPiece = 1024;
// A short piece may have come out of a buffer, so its rate is trusted only so far.
constexpr std::size_t kPieceGrowth = 4;

}  // namespace

PieceSize::PieceSize(double weight)
    : largest_(static_cast<std::size_t>(std::max(1.0, std::ceil(kFirstPiece * weight)))) {}

std::size_t PieceSize::next(double seconds_left) const {
  if (rate_ == 0) return largest_;
  const double chunks =
      rate_ * std::clamp(seconds_left / 2, kShortestPieceSeconds, kLongestPieceSeconds);
  return static_cast<std::size_t>(std::clamp(chunks, 1.0, static_cast<double>(largest_)));
}

void PieceSize::on_piece(std::size_t chunks, double rate, std::size_t streams) {
  rate_ += (rate - rate_) / (rate_ == 0 ? 1 : static_cast<double>(streams));
  largest_ = std::clamp(kPieceGrowth * chunks, largest_, kLargestPiece);
}

}  // namespace weightcast
