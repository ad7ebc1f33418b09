// The definition of what each kernel does, and the version for CPUs that have no other.
#include "codec/kernels.h"

#include <bit>

#include "codec/steps.h"

namespace weightcast::codec {
namespace {

void split_plain(Element element, const Byte* bytes, std::size_t count, Byte* const* planes) {
  const std::size_t top = bytes_of(element) - 1;
  for (std::size_t i = 0; i < count; ++i, bytes += top + 1) {
    for (std::size_t plane = 0; plane <= top; ++plane) planes[plane][i] = bytes[plane];
    if (element == Element::float8) planes[0][i] = std::rotl(bytes[0], 1);
    if (top == 0) continue;
    planes[top][i] = static_cast<Byte>((bytes[top] << 1U) | (bytes[top - 1] >> 7U));
    planes[top - 1][i] = static_cast<Byte>((bytes[top] & 0x80U) | (bytes[top - 1] & 0x7FU));
  }
}

void join_plain(Element element, const Byte* const* planes, std::size_t count, Byte* bytes) {
  const std::size_t top = bytes_of(element) - 1;
  for (std::size_t i = 0; i < count; ++i, bytes += top + 1) {
    for (std::size_t plane = 0; plane <= top; ++plane) bytes[plane] = planes[plane][i];
    if (element == Element::float8) bytes[0] = std::rotr(planes[0][i], 1);
    if (top == 0) continue;
    bytes[top] = static_cast<Byte>((planes[top - 1][i] & 0x80U) | (planes[top][i] >> 1U));
    bytes[top - 1] =
        static_cast<Byte>((unsigned{planes[top][i]} << 7U) | (planes[top - 1][i] & 0x7FU));
  }
}

std::size_t encode_plain(const CodeTable& table, Byte mask, const Byte* symbols, std::size_t count,
                         Byte* codes, Byte* missed, std::span<const Byte> /*upcoming*/) {
  std::size_t misses = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Byte symbol = symbols[i] & mask;
    const std::size_t slot = CodeTable::slot_of(symbol);
    const Byte code = table.symbols[slot] == symbol ? table.codes[slot] : CodeTable::kMiss;
    codes[i] = code;
    missed[misses] = symbols[i];
    misses += code == CodeTable::kMiss ? 1 : 0;
  }
  return misses;
}

std::size_t decode_plain(const Table& symbols, Byte escape, const Byte* missed, Byte* codes,
                         std::size_t count, std::span<const Byte> /*upcoming*/) {
  std::size_t taken = 0;
  for (std::size_t i = 0; i < count; ++i)
    codes[i] = codes[i] == escape ? missed[taken++] : symbols[codes[i]];
  return taken;
}

void pack_plain(unsigned width, const Byte* codes, std::size_t columns, Byte* packed) {
  const unsigned mask = (1U << width) - 1;
  for (std::size_t column = 0; column < columns; ++column) {
    std::uint32_t bits = 0;
    for (unsigned row = 0; row < 8; ++row)
      bits |= (codes[(row * columns) + column] & mask) << (row * width);
    for (unsigned row = 0; row < width; ++row)
      packed[(row * columns) + column] = static_cast<Byte>(bits >> (8 * row));
  }
}

void unpack_plain(unsigned width, const Byte* packed, std::size_t columns, Byte keep, Byte* codes) {
  const unsigned mask = (1U << width) - 1;
  for (std::size_t column = 0; column < columns; ++column) {
    std::uint32_t bits = 0;
    for (unsigned row = 0; row < width; ++row)
      bits |= std::uint32_t{packed[(row * columns) + column]} << (8 * row);
    for (unsigned row = 0; row < 8; ++row) {
      Byte& code = codes[(row * columns) + column];
      code = static_cast<Byte>((code & keep) | ((bits >> (row * width)) & mask));
    }
  }
}

void mark_differences_plain(const Byte* some, const Byte* others, std::size_t count,
                            std::uint64_t* marks) {
  for (std::size_t i = 0; i < count; ++i) {
    if (i % 64 == 0) marks[i / 64] = 0;
    marks[i / 64] |= std::uint64_t{some[i] != others[i] ? 1U : 0U} << (i % 64);
  }
}

void mark_between_plain(const Byte* bytes, std::size_t count, Byte low, Byte high,
                        std::uint64_t* marks, std::uint32_t* before) {
  std::uint32_t marked = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i % 64 == 0) {
      marks[i / 64] = 0;
      before[i / 64] = marked;
    }
    const std::uint32_t mark = bytes[i] >= low && bytes[i] <= high ? 1 : 0;
    marks[i / 64] |= std::uint64_t{mark} << (i % 64);
    marked += mark;
  }
  before[(count + 63) / 64] = marked;
}

void take_steps_plain(const Steps& steps, const Byte* before, const Byte* after, Byte* symbols,
                      Byte* widths, std::uint32_t* lower) {
  with_numbers(steps.type,
               [&]<class N>(N) { take_steps_of<N>(steps, before, after, symbols, widths, lower); });
}

void find_widths_plain(const Steps& steps, const Byte* before, const Byte* symbols, Byte* widths) {
  with_numbers(steps.type, [&]<class N>(N) { find_widths_of<N>(steps, before, symbols, widths); });
}

void apply_steps_plain(const Steps& steps, const Byte* symbols, const std::uint32_t* lower,
                       Byte* numbers) {
  with_numbers(steps.type, [&]<class N>(N) { apply_steps_of<N>(steps, symbols, lower, numbers); });
}

}  // namespace

const Kernels& plain_kernels() {
  static constexpr Kernels kPlain{"plain",
                                  split_plain,
                                  join_plain,
                                  encode_plain,
                                  decode_plain,
                                  pack_plain,
                                  unpack_plain,
                                  mark_differences_plain,
                                  mark_between_plain,
                                  take_steps_plain,
                                  find_widths_plain,
                                  apply_steps_plain};
  return kPlain;
}

}  // namespace weightcast::codec
