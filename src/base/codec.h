// Numbers and strings as bytes, for records whose layout is fixed. Integers are LEB128 varints
// (zigzag if signed), and a string starts with its length. Messages, which have to be able to grow,
// use wire/protobuf.h.
#pragma once

#include <concepts>
#include <limits>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>
#include <string_view>
#include <utility>

#include "base/digest.h"
#include "base/fail.h"

namespace weightcast {

class Encoder {
 public:
  // Little-endian.
  void put_fixed(std::uint64_t value, std::size_t width) {
    for (std::size_t i = 0; i < width; ++i) bytes_ += static_cast<char>(value >> (8 * i));
  }
  void put_raw(std::string_view bytes) { bytes_ += bytes; }

  void put(std::unsigned_integral auto value) { protozero::add_varint_to_buffer(&bytes_, value); }
  void put(std::signed_integral auto value) { put(protozero::encode_zigzag64(value)); }
  void put(std::string_view text) {
    put(text.size());
    put_raw(text);
  }
  void put(const Digest& digest) {
    put_fixed(digest.low, 8);
    put_fixed(digest.high, 8);
  }

  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] std::string take() { return std::exchange(bytes_, {}); }

 private:
  std::string bytes_;
};

// Borrows its input. Throws Failure (protocol) on anything malformed.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  std::string_view get_raw(std::size_t size) {
    if (size > rest_.size()) fail_protocol("a message is cut short");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }
  std::uint64_t get_fixed(std::size_t width) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; const char byte : get_raw(width))
      value |= std::uint64_t{static_cast<unsigned char>(byte)} << std::exchange(shift, shift + 8);
    return value;
  }
  std::uint64_t get_unsigned(std::uint64_t most) try {
    const char* next = rest_.begin();
    const std::uint64_t value = protozero::decode_varint(&next, rest_.end());
    if (value > most) fail_protocol("a message holds a number that is out of range");
    rest_ = {next, rest_.end()};
    return value;
  } catch (const protozero::exception&) {
    fail_protocol("a message holds a malformed number");
  }

  template <std::unsigned_integral T>
  void get(T& value) {
    value = static_cast<T>(get_unsigned(std::numeric_limits<T>::max()));
  }
  void get(std::int64_t& value) { value = protozero::decode_zigzag64(get_unsigned(UINT64_MAX)); }
  void get(std::string& text) { text = get_raw(get_unsigned(rest_.size())); }
  void get(Digest& digest) { digest = {.low = get_fixed(8), .high = get_fixed(8)}; }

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
