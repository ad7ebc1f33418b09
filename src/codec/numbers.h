// Numbers as a delta sees them: a sign, and a magnitude whose upper bits are an exponent. Integers
// are read the same way, which costs bytes and nothing else.
#pragma once

#include <bit>
#include <cstring>
#include <span>

#include "codec/kernels.h"

namespace weightcast::codec {

inline constexpr std::size_t kMostNumbers = 64 << 10;  // in one segment

template <class Bits, unsigned Mantissa, Element Planes>
struct Numbers {
  static constexpr std::size_t kBytes = sizeof(Bits);
  static constexpr unsigned kMantissa = Mantissa;
  static constexpr unsigned kExponentBits = (8 * kBytes) - 1 - Mantissa;
  static constexpr std::uint32_t kSign = 1U << ((8 * kBytes) - 1);
  static constexpr Element kElement = Planes;  // its last plane begins with the exponent

  static std::uint32_t load(const Byte* bytes, std::size_t index) {
    Bits number = 0;
    std::memcpy(&number, bytes + (index * kBytes), kBytes);
    return number;
  }
  static void store(std::uint32_t number, Byte* bytes, std::size_t index) {
    const auto bits = static_cast<Bits>(number);
    std::memcpy(bytes + (index * kBytes), &bits, kBytes);
  }

  static std::uint32_t magnitude(std::uint32_t number) { return number & (kSign - 1); }
  static unsigned exponent(std::uint32_t number) { return magnitude(number) >> Mantissa; }
  // How many of the lowest bits are in none of the `differences`.
  static unsigned shift_for(std::uint32_t differences) {
    return static_cast<unsigned>(std::countr_zero(differences | (1U << Mantissa)));
  }
  // `old` with `level` above its `shift` lowest bits, and the other sign if `flip` is 1.
  static std::uint32_t rebuild(std::uint32_t old, std::uint32_t level, unsigned shift,
                               std::uint32_t flip) {
    const std::uint32_t kept = (old & (kSign | ((1U << shift) - 1))) ^ (flip * kSign);
    return kept | magnitude(level << shift);
  }
};

// Calls `use` with the Numbers of that type.
auto with_numbers(NumberType type, const auto& use) {
  switch (type) {
    case NumberType::fp8:
      return use(Numbers<std::uint8_t, 3, Element::float8>());
    case NumberType::bf16:
      return use(Numbers<std::uint16_t, 7, Element::float16>());
    case NumberType::fp16:
      return use(Numbers<std::uint16_t, 10, Element::float16>());
    default:
      return use(Numbers<std::uint32_t, 23, Element::float32>());
  }
}

inline std::size_t bytes_of(NumberType type) {
  return with_numbers(type, []<class N>(N) { return N::kBytes; });
}

constexpr std::uint64_t zigzag(std::int64_t value) {
  return (static_cast<std::uint64_t>(value) << 1U) ^ static_cast<std::uint64_t>(value >> 63);
}
// In two's complement.
constexpr std::uint64_t unzigzag(std::uint64_t value) { return (value >> 1U) ^ (0 - (value & 1U)); }

}  // namespace weightcast::codec
