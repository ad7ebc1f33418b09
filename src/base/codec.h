// Numbers and strings as bytes, for records whose layout is fixed. Integers are LEB128 varints
// (zigzag if signed), and a string starts with its length. Messages, which have to be able to grow,
// use wire/protobuf.h.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "base/digest.h"

namespace weightcast {

class Encoder {
 public:
  void put_fixed(std::uint64_t value, std::size_t width);  // little-endian
  void put_raw(std::string_view bytes) { bytes_ += bytes; }
  void put(std::string_view text);
  void put(const Digest& digest);
  void put(std::signed_integral auto value) { put_signed(value); }
  void put(std::unsigned_integral auto value) { put_unsigned(value); }

  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] std::string take() { return std::exchange(bytes_, {}); }

 private:
  void put_unsigned(std::uint64_t value);
  void put_signed(std::int64_t value);

  std::string bytes_;
};

// Borrows its input. Throws Failure (protocol) on anything malformed.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t get_fixed(std::size_t width);
  std::string_view get_raw(std::size_t size);
  std::uint64_t get_unsigned(std::uint64_t most);
  void get(std::string& text);
  void get(Digest& digest);
  void get(std::int64_t& value);
  template <std::unsigned_integral T>
  void get(T& value) {
    value = static_cast<T>(get_unsigned(std::numeric_limits<T>::max()));
  }

  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }
  [[nodiscard]] bool done() const { return rest_.empty(); }

 private:
  std::string_view rest_;
};

}  // namespace weightcast
