// Choosing the code for one plane, from a sample of it.
#pragma once

#include <span>

#include "codec/kernels.h"

namespace weightcast::codec {

inline constexpr std::size_t kMostTiers = 7;

// How often each byte occurs in a sample.
struct Histogram {
  static Histogram of(std::span<const Byte> plane);
  // Of the same bytes taken as Element::float8.
  [[nodiscard]] Histogram rotated() const;

  std::array<std::uint16_t, 256> counts{};
  std::size_t samples = 0;
  std::size_t population = 0;  // from which they were taken
};

struct Tier {
  [[nodiscard]] bool has_escape() const { return size < (1U << width); }

  unsigned width = 0;
  Table symbols{};  // by code, the commonest first, each with its own CodeTable::slot_of()
  unsigned size = 0;
};

struct TierPlan {
  unsigned low_bits = 0;  // of each byte, which are stored as they are
  std::array<Tier, kMostTiers> tiers{};
  std::size_t count = 0;
  double bits = 8;  // that a byte is expected to take
};

TierPlan plan_tiers(const Histogram& histogram);

}  // namespace weightcast::codec
