#include "codec/survey.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weightcast::codec {
namespace {

constexpr std::size_t kSpots = 64;
constexpr std::size_t kSpotBytes = 16;

// For each offset modulo 4, how many different bytes a sample has there, as a share of how many
// noise would have.
std::array<double, 4> variety_of(std::span<const Byte> block) {
  const std::size_t spots = std::min(kSpots, block.size() / kSpotBytes);
  // An odd multiple of 4, so as not to fall in step with the rows of a matrix.
  const std::size_t step = std::max(kSpotBytes, (((block.size() / spots / 4) - 1) | 1U) * 4);
  std::array<std::array<Byte, 256>, 4> seen{};
  for (std::size_t spot = 0; spot < spots; ++spot) {
    const auto bytes = block.subspan(spot * step, kSpotBytes);
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kSpotBytes; ++i) seen[i % 4][bytes[i]] = 1;
  }
  const double samples = static_cast<double>(spots * kSpotBytes) / 4;
  const double of_noise = 256 * (1 - std::exp(-samples / 256));
  std::array<double, 4> variety{};
  for (std::size_t i = 0; i < 4; ++i)
    variety[i] = std::accumulate(seen[i].begin(), seen[i].end(), 0) / of_noise;
  return variety;
}

}  // namespace

Survey survey(std::span<const Byte> block) {
  // Noise strays from 1 by 0.03 at each offset. Bytes of 7.5 bits' entropy come to 0.85.
  constexpr double kAllNoise = 0.9;
  constexpr double kNoisyPlane = 0.8;
  // A mantissa still has this variety where half of the numbers are zero.
  constexpr double kMantissa = 0.55;
  // Offsets whose varieties differ by less than this factor hold the same kind of byte.
  constexpr double kAlike = 1.8;

  const std::array<double, 4> variety = variety_of(block);
  if (std::accumulate(variety.begin(), variety.end(), 0.0) > 4 * kAllNoise) return {};
  const auto at = [&](std::size_t offset) { return variety[offset % 4]; };

  // The top byte of a number is where the variety falls the most. It need not be the least there:
  // in FP32 that was made from BF16, the bottom bytes are always zero.
  const auto fall_at = [&](std::size_t offset) { return at(offset + 3) / at(offset); };
  std::size_t top = 0;
  for (std::size_t offset = 1; offset < 4; ++offset) {
    if (fall_at(offset) * at(offset + 3) > fall_at(top) * at(top + 3)) top = offset;
  }
  if (fall_at(top) < kAlike) return {.kind = Survey::Kind::other};

  const bool repeats = fall_at(top + 2) > kAlike && at(top + 1) * kAlike > at(top + 3);
  Survey found{.kind = at(top + 3) > kMantissa ? Survey::Kind::floats : Survey::Kind::other,
               .element = repeats ? Element::float16 : Element::float32};
  const std::size_t size = bytes_of(found.element);
  found.offset = (top + 1) % size;
  for (std::size_t plane = 0; plane < size; ++plane) {
    if (at(found.offset + plane) > kNoisyPlane) found.noisy_planes |= 1U << plane;
  }
  return found;
}

}  // namespace weightcast::codec
