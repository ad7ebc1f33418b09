// Bounded streams of bits, the lowest bit of each byte first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "codec/kernels.h"

namespace weightcast::codec {

// Of one put() or get().
inline constexpr unsigned kMostBitsAtOnce = 56;

constexpr std::uint64_t low_bits(unsigned count) { return (std::uint64_t{1} << count) - 1; }

class BitWriter {
 public:
  // The last 8 bytes of `room`, which must have as many, are scratch.
  explicit BitWriter(std::span<Byte> room) : start_(room.data()), limit_(room.size() - 8) {}

  // `value` must fit.
  void put(std::uint64_t value, unsigned bits) {
    pending_ |= value << used_;
    used_ += bits;
    std::memcpy(start_ + std::min(size_, limit_), &pending_, sizeof pending_);
    size_ += used_ / 8;
    pending_ >>= used_ & ~7U;
    used_ %= 8;
  }

  void put_rice(std::uint64_t value, unsigned order) {
    put_pair(value >> order, value & low_bits(order), order);
  }

  [[gnu::always_inline]] void put_exp_golomb(std::uint64_t value, unsigned order) {
    value += std::uint64_t{1} << order;
    const auto width = static_cast<unsigned>(std::bit_width(value)) - 1;
    put_pair(width - order, value & low_bits(width), width);
  }

  [[nodiscard]] bool failed() const { return size_ >= limit_; }
  // Unless it has failed.
  [[nodiscard]] std::span<const Byte> written() const {
    return {start_, size_ + ((used_ + 7) / 8)};
  }

 private:
  // So many zeros, a one, and then the value.
  [[gnu::always_inline]] void put_pair(std::uint64_t zeros, std::uint64_t value, unsigned bits) {
    for (; zeros + 1 + bits > kMostBitsAtOnce; zeros -= 16) put(0, 16);
    put(((2 * value) + 1) << zeros, static_cast<unsigned>(zeros) + 1 + bits);
  }

  Byte* start_;
  std::size_t limit_;
  std::size_t size_ = 0;
  std::uint64_t pending_ = 0;
  unsigned used_ = 0;
};

// Past the end it gives zeros.
class BitReader {
 public:
  explicit BitReader(std::span<const Byte> bytes) : bytes_(bytes) {}

  std::uint64_t get(unsigned bits) {
    const std::uint64_t value = peek() & low_bits(bits);
    at_ += bits;
    return value;
  }

  std::uint64_t get_unary() {
    for (const std::size_t start = at_; !failed(); at_ += kMostBitsAtOnce) {
      if (const std::uint64_t bits = peek() & low_bits(kMostBitsAtOnce); bits != 0) {
        at_ += static_cast<unsigned>(std::countr_zero(bits)) + 1;
        return at_ - start - 1;
      }
    }
    return 0;
  }

  std::uint64_t get_rice(unsigned order) {
    const std::uint64_t high = get_unary();
    return (high << order) | get(order);
  }

  [[gnu::always_inline]] std::uint64_t get_exp_golomb(unsigned order) {
    const auto width =
        static_cast<unsigned>(std::min<std::uint64_t>(get_unary() + order, kMostBitsAtOnce));
    return ((std::uint64_t{1} << width) | get(width)) - (std::uint64_t{1} << order);
  }

  [[nodiscard]] bool failed() const { return at_ > 8 * bytes_.size(); }
  [[nodiscard]] bool used_every_byte() const { return (at_ + 7) / 8 == bytes_.size(); }

 private:
  [[nodiscard]] std::uint64_t peek() const {
    const std::size_t byte = at_ / 8;
    std::uint64_t word = 0;
    if (byte + sizeof word <= bytes_.size()) [[likely]] {
      std::memcpy(&word, &bytes_[byte], sizeof word);
    } else {
      for (std::size_t i = bytes_.size(); i > byte; --i) word = (word << 8U) | bytes_[i - 1];
    }
    return word >> (at_ % 8);
  }

  std::span<const Byte> bytes_;
  std::size_t at_ = 0;
};

}  // namespace weightcast::codec
