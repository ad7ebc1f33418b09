#include "codec/dense_delta.h"

#include "codec/bits.h"

namespace weightcast::codec {
namespace {

// In place of the upper part of a step that does not fit a symbol.
constexpr unsigned kLongStep = 127;

// For each old exponent.
template <class N>
struct Scales {
  Scales(unsigned shift, unsigned pivot) {
    const unsigned most = N::kMantissa - shift;
    // Where a number is smaller than a usual step, its size says nothing of the new one's.
    const unsigned smallest = std::min(pivot - std::min(pivot, most), (1U << N::kExponentBits) - 1);
    for (unsigned exponent = 1; exponent < noise.size(); ++exponent) {
      noise[exponent] = static_cast<Byte>(std::min(pivot - std::min(pivot, exponent), most));
      least[exponent] = smallest << most;
    }
    // With so wide an exponent, 0 is that of zeros, which mostly stay zeros.
    if (N::kExponentBits < 8) noise[0] = noise[1];
  }

  std::array<Byte, 1U << N::kExponentBits> noise{};  // in bits
  std::array<std::uint32_t, 1U << N::kExponentBits>
      least{};  // of the magnitude that a step starts at
};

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
    Byte* const symbols = symbols_.data();
    const Byte* const from = before.data();
    const Byte* const to = after.data();
    std::uint32_t differences = 0;
    std::uint32_t changed = 0;
    for (std::size_t i = 0; i < count; ++i) {
      differences |= N::load(from, i) ^ N::load(to, i);
      changed += N::load(from, i) != N::load(to, i) ? 1U : 0U;
    }
    const unsigned shift = N::shift_for(differences);
    const unsigned pivot = choose_pivot<N>(from, to, count, shift);
    const Scales<N> scales(shift, pivot);
    BitWriter bits({coded_.data(), before.size() + 8});
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t old = N::load(from, i);
      const std::uint32_t now = N::load(to, i);
      const std::uint64_t step =
          zigzag(std::int64_t{N::magnitude(now) >> shift} -
                 std::max(N::magnitude(old) >> shift, scales.least[N::exponent(old)]));
      unsigned noise = scales.noise[N::exponent(old)];
      std::uint64_t upper = step >> noise;
      if (upper >= kLongStep) [[unlikely]] {
        upper = kLongStep;
        noise = (8 * N::kBytes) - shift;
      }
      symbols[i] = static_cast<Byte>(upper | (((old ^ now) & N::kSign) != 0 ? 128U : 0U));
      bits.put(step & low_bits(noise), noise);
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
    const Byte* const symbols = symbols_.data();
    Byte* const bytes = numbers.data();
    const Scales<N> scales(shift, pivot);
    BitReader bits(in.get_counted());
    for (std::size_t i = 0, down = shift; i < count; ++i) {
      const std::uint32_t old = N::load(bytes, i);
      const unsigned symbol = symbols[i];
      unsigned noise = scales.noise[N::exponent(old)];
      std::uint64_t upper = symbol & 127U;
      if (upper == kLongStep) [[unlikely]] {
        upper = 0;
        noise = (8 * N::kBytes) - shift;
      }
      const std::uint64_t start =
          std::max(N::magnitude(old) >> down, scales.least[N::exponent(old)]);
      N::store(N::rebuild(old, start + unzigzag((upper << noise) | bits.get(noise)),
                          static_cast<unsigned>(down), symbol >= 128),
               bytes, i);
    }
    return bits.used_every_byte();
  });
}

}  // namespace weightcast::codec
