#include "codec/tiers.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>

namespace weightcast::codec {
namespace {

// Rarer symbols than these are left to the literals.
constexpr std::size_t kRanked = 32;

// Symbols in order of their counts, each as count << 8 | symbol.
struct Ranking {
  std::array<std::uint32_t, 257> entries;  // NOLINT(*-member-init): only `size` of them count
  std::size_t size = 0;
  std::size_t distinct = 0;
};

template <unsigned LowBits>
Ranking rank(const Histogram& histogram) {
  Ranking ranking;
  for (unsigned symbol = 0; symbol < 256; symbol += 1U << LowBits) {
    std::uint32_t count = 0;
    for (unsigned low = 0; low < 1U << LowBits; ++low) count += histogram.counts[symbol + low];
    ranking.entries[ranking.distinct] = (count << 8U) | symbol;
    ranking.distinct += count > 0 ? 1 : 0;
  }
  ranking.size = std::min(ranking.distinct, kRanked);
  const auto all = std::span(ranking.entries).first(ranking.distinct);
  const auto ranked = all.first(ranking.size);
  if (ranked.size() < all.size()) std::ranges::nth_element(all, ranked.end(), std::greater<>());
  std::ranges::sort(ranked, std::greater<>());
  return ranking;
}

// Moves the commonest symbols that have different slots from `entries` into the tier.
void fill(Tier& tier, std::size_t most, std::span<std::uint32_t>& entries) {
  unsigned taken = 0;
  std::size_t left = 0;
  for (const std::uint32_t entry : entries) {
    const unsigned slot = 1U << CodeTable::slot_of(static_cast<Byte>(entry));
    if (tier.size < most && (taken & slot) == 0) {
      taken |= slot;
      tier.symbols[tier.size++] = static_cast<Byte>(entry);
    } else {
      entries[left++] = entry;
    }
  }
  entries = entries.first(left);
}

TierPlan plan_for(Ranking ranking, unsigned low_bits, const Histogram& histogram) {
  // From each rank on: how many samples there are, and the cheapest way to code them.
  struct Rest {
    std::size_t samples = 0;
    std::size_t bits = 0;
    std::optional<unsigned> width;  // of the next tier. Otherwise they are literals
  };
  std::array<Rest, kRanked + 1> rests{};
  rests[0].samples = histogram.samples;
  for (std::size_t i = 0; i < ranking.size; ++i)
    rests[i + 1].samples = rests[i].samples - (ranking.entries[i] >> 8U);

  for (std::size_t i = ranking.size + 1; i-- > 0;) {
    Rest& rest = rests[i];
    rest.bits = 8 * rest.samples;
    for (unsigned width = 0; width <= kWidestCode && i < ranking.size; ++width) {
      // A sample cannot show that a rare symbol is absent, so only a first tier counts on it.
      const bool closed = i == 0 && ranking.distinct == 1U << width;
      if (width == 0 && !closed) continue;
      const std::size_t header =
          8 * (4 + (std::size_t{1} << width)) * histogram.samples / histogram.population;
      const std::size_t later = rests[std::min(i + (1U << width) - 1, ranking.size)].bits;
      const std::size_t bits = header + (width * rest.samples) + (closed ? 0 : later);
      if (bits < rest.bits) rest = {rest.samples, bits, width};
    }
  }

  TierPlan plan{.low_bits = low_bits,
                .bits = low_bits + (static_cast<double>(rests[0].bits) /
                                    static_cast<double>(histogram.samples))};
  auto entries = std::span(ranking.entries).first(ranking.size);
  while (const auto width = rests[ranking.size - entries.size()].width) {
    const bool closed = plan.count == 0 && ranking.distinct == 1U << *width;
    Tier& tier = plan.tiers[plan.count];
    tier.width = *width;
    fill(tier, (1U << *width) - (closed ? 0 : 1), entries);
    if (++plan.count == kMostTiers) break;
  }
  return plan;
}

}  // namespace

Histogram Histogram::of(std::span<const Byte> plane) {
  constexpr std::size_t kSampledRuns = 128;
  constexpr std::size_t kRunBytes = 8;
  Histogram histogram{.samples = std::min(plane.size(), kSampledRuns * kRunBytes),
                      .population = plane.size()};
  if (histogram.samples == plane.size()) {
    for (const Byte byte : plane) ++histogram.counts[byte];
    return histogram;
  }
  // Two tables, since raising one counter twice in a row has to wait for memory.
  std::array<std::uint16_t, 256> second{};
  const std::size_t step = ((plane.size() / kSampledRuns) - 1) | 1U;
  for (std::size_t run = 0; run < kSampledRuns; ++run) {
    const auto bytes = plane.subspan(run * step, kRunBytes);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kRunBytes; ++i)
      ++(i % 2 == 0 ? histogram.counts : second)[bytes[i]];
  }
  std::ranges::transform(histogram.counts, second, histogram.counts.begin(),
                         std::plus<std::uint16_t>());
  return histogram;
}

Histogram Histogram::rotated() const {
  Histogram other = *this;
  for (unsigned byte = 0; byte < 256; ++byte)
    other.counts[std::rotl(static_cast<Byte>(byte), 1)] = counts[byte];
  return other;
}

TierPlan plan_tiers(const Histogram& histogram) {
  const Ranking whole = rank<0>(histogram);
  TierPlan best = plan_for(whole, 0, histogram);
  if (whole.distinct <= kRanked) return best;
  // An exponent of 5 or of 4 bits shares its byte with noise.
  for (const TierPlan& plan :
       {plan_for(rank<3>(histogram), 3, histogram), plan_for(rank<4>(histogram), 4, histogram)}) {
    if (plan.bits < best.bits) best = plan;
  }
  return best;
}

}  // namespace weightcast::codec
