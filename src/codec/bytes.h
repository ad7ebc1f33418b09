// Bounded reading and writing of a coded chunk. Numbers are little-endian.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include "codec/kernels.h"

namespace weightcast::codec {

// NOLINTBEGIN(cppcoreguidelines-pro-type-reinterpret-cast): either may stand for any bytes
inline std::span<const Byte> as_unsigned(std::span<const char> bytes) {
  return {reinterpret_cast<const Byte*>(bytes.data()), bytes.size()};
}

inline std::span<Byte> as_writable_unsigned(std::span<char> bytes) {
  return {reinterpret_cast<Byte*>(bytes.data()), bytes.size()};
}

inline std::span<const char> as_chars(std::span<const Byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
// NOLINTEND(cppcoreguidelines-pro-type-reinterpret-cast)

// Hands out the bytes of a buffer in order. Once one request has not fitted, none does.
template <class T>
class ByteCursor {
 public:
  explicit ByteCursor(std::span<T> bytes) : rest_(bytes) {}

  // Null if there are not so many.
  T* take(std::size_t count) {
    failed_ = failed_ || count > rest_.size();
    return failed_ ? nullptr : std::exchange(rest_, rest_.subspan(count)).data();
  }

  // 0 if it is cut short.
  std::size_t get(std::size_t width) {
    std::size_t value = 0;
    if (const Byte* const bytes = take(width)) {
      for (std::size_t i = 0; i < width; ++i) value |= std::size_t{bytes[i]} << (8 * i);
    }
    return value;
  }

  void put(std::size_t value, std::size_t width) {
    if (Byte* const bytes = take(width)) {
      for (std::size_t i = 0; i < width; ++i) bytes[i] = static_cast<Byte>(value >> (8 * i));
    }
  }

  void put(std::span<const Byte> bytes) {
    if (Byte* const to = take(bytes.size())) std::copy_n(bytes.data(), bytes.size(), to);
  }

  // LEB128, of at most four bytes.
  std::size_t get_varint() {
    std::size_t value = 0;
    for (unsigned shift = 0; shift < 28; shift += 7) {
      const std::size_t byte = get(1);
      value |= (byte & 127U) << shift;
      if (byte < 128) return value;
    }
    failed_ = true;
    return 0;
  }

  void put_varint(std::size_t value) {
    for (; value >= 128; value >>= 7U) put(value | 128U, 1);
    put(value, 1);
  }

  // Bytes that follow their number. Empty if they are cut short.
  std::span<T> get_counted() {
    const std::size_t count = get_varint();
    T* const bytes = take(count);
    return {bytes, failed_ ? 0 : count};
  }

  void put_counted(std::span<const Byte> bytes) {
    put_varint(bytes.size());
    put(bytes);
  }

  [[nodiscard]] std::span<T> rest() const { return rest_; }
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  std::span<T> rest_;
  bool failed_ = false;
};

using ByteReader = ByteCursor<const Byte>;
using ByteWriter = ByteCursor<Byte>;

}  // namespace weightcast::codec
