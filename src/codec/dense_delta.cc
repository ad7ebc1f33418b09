#include "codec/dense_delta.h"

#include "codec/bits.h"

namespace weightcast::codec {
namespace {

constexpr std::size_t kStrip = 1024;  // numbers whose fields are in the fastest cache at once

// The bits in which any two numbers differ, and how many numbers do.
template <class N>
std::pair<std::uint32_t, std::size_t> compare_numbers(const Byte* before, const Byte* after,
                                                      std::size_t count) {
  std::uint32_t differences = 0;
  std::uint32_t changed = 0;
  const auto look = [&](std::size_t start, std::size_t length) {
    for (std::size_t i = 0; i < length; ++i) {
      const std::uint32_t bits = N::load(before, start + i) ^ N::load(after, start + i);
      differences |= bits;
      changed += bits != 0 ? 1U : 0U;
    }
  };
  // -O2 vectorises only a loop whose length it knows.
  for (std::size_t start = 0; start + kStrip <= count; start += kStrip) look(start, kStrip);
  look(count - (count % kStrip), count % kStrip);
  return {differences, changed};
}

// So that half of the symbols stand for the shortest steps.
template <class N>
unsigned choose_pivot(const Byte* before, const Byte* after, std::size_t count, unsigned shift) {
  constexpr std::size_t kSamples = 256;
  std::vector<unsigned> pivots;
  for (std::size_t i = 0; i < count; i += (count / kSamples) | 1U) {
    const std::uint32_t old = N::load(before, i);
    const std::uint64_t step = zigzag(std::int64_t{N::magnitude(N::load(after, i)) >> shift} -
                                      (N::magnitude(old) >> shift));
    if (step > 0) pivots.push_back(N::exponent(old) + static_cast<unsigned>(std::bit_width(step)));
  }
  if (pivots.empty()) return 0;
  const auto median = pivots.begin() + (std::ssize(pivots) / 2);
  std::ranges::nth_element(pivots, median);
  return std::clamp(*median, 2U, 257U) - 2;
}

}  // namespace

std::optional<std::size_t> DenseDelta::encode(NumberType type, std::span<const Byte> before,
                                              std::span<const Byte> after, ByteWriter& out) {
  coded_.resize(std::max(coded_.size(), before.size() + 8));
  return with_numbers(type, [&]<class N>(N) -> std::optional<std::size_t> {
    const std::size_t count = before.size() / N::kBytes;
    symbols_.resize(count);
    const auto [differences, changed] = compare_numbers<N>(before.data(), after.data(), count);
    const unsigned shift = N::shift_for(differences);
    const unsigned pivot = choose_pivot<N>(before.data(), after.data(), count, shift);
    BitWriter bits({coded_.data(), before.size() + 8});
    std::array<Byte, kStrip + 3> widths{};
    std::array<std::uint32_t, kStrip + 3> lower{};
    for (std::size_t start = 0; start < count; start += kStrip) {
      const Steps steps{type, shift, pivot, std::min(kStrip, count - start)};
      kernels_->take_steps(steps, &before[start * N::kBytes], &after[start * N::kBytes],
                           &symbols_[start], widths.data(), lower.data());
      std::fill_n(&widths[steps.count], 3, 0);
      std::fill_n(&lower[steps.count], 3, 0);
      constexpr std::size_t kAtOnce = N::kBytes == 4 ? 1 : 3;
      for (std::size_t i = 0; i < steps.count; i += kAtOnce) {
        std::uint64_t fields = 0;
        unsigned width = 0;
#pragma GCC unroll 3
        for (std::size_t each = 0; each < kAtOnce; ++each)
          fields |= std::uint64_t{lower[i + each]}
                    << std::exchange(width, width + widths[i + each]);
        bits.put(fields, width);
      }
    }
    if (bits.failed()) return std::nullopt;
    out.put(shift, 1);
    out.put(pivot, 1);
    planes_.encode(Element::int8, 0, symbols_, out);
    out.put_counted(bits.written());
    return changed;
  });
}

bool DenseDelta::apply(NumberType type, ByteReader& in, std::span<Byte> numbers) {
  const auto shift = static_cast<unsigned>(in.get(1));
  const auto pivot = static_cast<unsigned>(in.get(1));
  return with_numbers(type, [&]<class N>(N) {
    const std::size_t count = numbers.size() / N::kBytes;
    symbols_.resize(count);
    if (shift > N::kMantissa || !planes_.decode(Element::int8, in, symbols_)) return false;
    BitReader bits(in.get_counted());
    std::array<Byte, kStrip> widths{};
    std::array<std::uint32_t, kStrip> lower{};
    for (std::size_t start = 0; start < count; start += kStrip) {
      const Steps steps{type, shift, pivot, std::min(kStrip, count - start)};
      kernels_->find_widths(steps, &numbers[start * N::kBytes], &symbols_[start], widths.data());
      for (std::size_t i = 0; i < steps.count; ++i)
        lower[i] = static_cast<std::uint32_t>(bits.get(widths[i]));
      kernels_->apply_steps(steps, &symbols_[start], lower.data(), &numbers[start * N::kBytes]);
    }
    return bits.used_every_byte();
  });
}

}  // namespace weightcast::codec
