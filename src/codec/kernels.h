// The loops over bytes of which the coders are made, once for each instruction set. All
// versions give the same results. docs/compression-format.md defines the terms.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace weightcast::codec {

using Byte = unsigned char;

// How a run of numbers is taken apart. The values are those of the format.
enum class Element : std::uint8_t { int8, float8, float16, float32 };

constexpr std::size_t bytes_of(Element element) {
  if (element == Element::float32) return 4;
  return element == Element::float16 ? 2 : 1;
}

// How a delta reads numbers. The values are those of its format.
enum class NumberType : std::uint8_t { fp8, bf16, fp16, fp32, last = fp32 };

// Some numbers of a dense delta. docs/delta-format.md defines the terms.
struct Steps {
  NumberType type = NumberType::fp8;
  unsigned shift = 0;
  unsigned pivot = 0;
  std::size_t count = 0;
};

inline constexpr unsigned kWidestCode = 4;  // in bits, so that a table fits one byte shuffle
using Table = std::array<Byte, 1U << kWidestCode>;

// From symbols to codes. A symbol can be only in the slot that slot_of() gives.
struct CodeTable {
  static constexpr Byte kMiss = 0xFF;  // cut to any width, this is the escape code

  // Neighbouring exponents get different slots, whether or not low bits have been cleared.
  static constexpr std::size_t slot_of(Byte symbol) { return (symbol + (symbol >> 4U)) & 15U; }

  Table symbols{};
  Table codes{};  // kMiss in an empty slot
};

// Where a kernel is said to overrun a buffer, it may touch this many bytes past the end.
inline constexpr std::size_t kOverrun = 64;

// Codes are packed in columns of eight.
constexpr std::size_t columns_for(std::size_t codes) { return (codes + 7) / 8; }

// For each byte, the places of its set bits.
inline constexpr auto kSetBits = [] {
  std::array<std::array<Byte, 8>, 256> places{};
  for (unsigned byte = 0; byte < places.size(); ++byte) {
    for (Byte place = 0, found = 0; place < 8; ++place) {
      if (((byte >> place) & 1U) != 0) places[byte][found++] = place;
    }
  }
  return places;
}();

struct Kernels {
  std::string_view name;

  // Between `count` elements and one plane for each of their bytes.
  void (*split)(Element element, const Byte* bytes, std::size_t count, Byte* const* planes);
  void (*join)(Element element, const Byte* const* planes, std::size_t count, Byte* bytes);

  // Gives each symbol, less the bits outside `mask`, its code. Those that miss are copied whole to
  // `missed` in order, and counted. Overruns all three buffers. Meanwhile it may fetch `upcoming`
  // into the cache.
  std::size_t (*encode)(const CodeTable& table, Byte mask, const Byte* symbols, std::size_t count,
                        Byte* codes, Byte* missed, std::span<const Byte> upcoming);
  // Each code, which must be under 16, becomes its symbol, or the next of `missed` if it is
  // `escape`. Returns how many of those it took. `missed` must have room for `count`. Overruns
  // both. Meanwhile it may fetch `upcoming` into the cache.
  std::size_t (*decode)(const Table& symbols, Byte escape, const Byte* missed, Byte* codes,
                        std::size_t count, std::span<const Byte> upcoming);

  // Between the low `width` bits of 8 * `columns` codes, and `width` * `columns` bytes. The width
  // is 1 to kWidestCode. Unpacking keeps those bits of `codes` that are in `keep`.
  void (*pack)(unsigned width, const Byte* codes, std::size_t columns, Byte* packed);
  void (*unpack)(unsigned width, const Byte* packed, std::size_t columns, Byte keep, Byte* codes);

  // These set a bit of `marks` for each byte that qualifies, and clear the rest of the last word.
  void (*mark_differences)(const Byte* some, const Byte* others, std::size_t count,
                           std::uint64_t* marks);
  // From `low` to `high`, both included. `before` gets the number of marks before each word, and
  // then of all.
  void (*mark_between)(const Byte* bytes, std::size_t count, Byte low, Byte high,
                       std::uint64_t* marks, std::uint32_t* before);

  // Each number's step is a symbol, and a field of `lower` bits that has the given width.
  void (*take_steps)(const Steps& steps, const Byte* before, const Byte* after, Byte* symbols,
                     Byte* widths, std::uint32_t* lower);
  void (*find_widths)(const Steps& steps, const Byte* before, const Byte* symbols, Byte* widths);
  void (*apply_steps)(const Steps& steps, const Byte* symbols, const std::uint32_t* lower,
                      Byte* numbers);
};

const Kernels& plain_kernels();

// Those that this CPU can run, fastest first. The last is the plain one.
std::vector<const Kernels*> supported_kernels();

inline const Kernels& fastest_kernels() {
  static const Kernels& fastest = *supported_kernels().front();
  return fastest;
}

}  // namespace weightcast::codec
