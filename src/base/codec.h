// The byte codec. Integers are LEB128 varints (zigzag if signed); strings and vectors start with
// their length; a struct is its fields in order. A struct names them with
//
//   static auto fields(auto& self) { return std::tie(self.a, self.b); }
//
// or by specialising Fields. Decoding throws Failure (protocol) on anything malformed, and
// allocates only in proportion to the bytes that it has read.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/digest.h"

namespace weightcast {

template <class T>
struct Fields {
  static auto of(auto& self) { return T::fields(self); }
};

// Specialise for an enum that has no enumerator called `last`.
template <class Enum>
inline constexpr Enum kLastEnumerator = Enum::last;

class Encoder {
 public:
  void put_fixed(std::uint64_t value, std::size_t width);  // little-endian
  void put_raw(std::string_view bytes) { bytes_ += bytes; }

  void put(std::string_view text);
  void put(const std::string& text) { put(std::string_view(text)); }
  void put(const Digest& digest);
  void put(std::chrono::duration<double> span);

  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <class T>
  void put(const std::vector<T>& values) {
    put(values.size());
    for (const T& value : values) put(value);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (std::signed_integral<T>) {
      put_signed(value);
    } else if constexpr (std::unsigned_integral<T> || std::is_enum_v<T>) {
      put_unsigned(static_cast<std::uint64_t>(value));
    } else {
      std::apply([&](const auto&... field) { (put(field), ...); }, Fields<T>::of(value));
    }
  }

  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] std::string take() { return std::exchange(bytes_, {}); }

 private:
  void put_unsigned(std::uint64_t value);
  void put_signed(std::int64_t value);

  std::string bytes_;
};

// Borrows its input.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t get_fixed(std::size_t width);
  std::string_view get_raw(std::size_t size);

  void get(std::string& text);
  void get(Digest& digest);
  void get(std::chrono::duration<double>& span);

  template <class T>
  void get(std::optional<T>& value) {
    value.reset();
    if (read<bool>()) value = read<T>();
  }

  template <class T>
  void get(std::vector<T>& values) {
    values.clear();
    for (auto left = get_unsigned(rest_.size()); left > 0; --left) values.push_back(read<T>());
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(get_unsigned(static_cast<std::uint64_t>(kLastEnumerator<T>)));
    } else if constexpr (std::signed_integral<T>) {
      value = static_cast<T>(get_signed(std::numeric_limits<T>::max()));
    } else if constexpr (std::unsigned_integral<T>) {
      value = static_cast<T>(get_unsigned(std::numeric_limits<T>::max()));
    } else {
      std::apply([&](auto&... field) { (get(field), ...); }, Fields<T>::of(value));
    }
  }

  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }

  [[nodiscard]] bool done() const { return rest_.empty(); }
  void expect_done() const;

 private:
  std::uint64_t get_unsigned(std::uint64_t most);
  std::int64_t get_signed(std::int64_t most);

  std::string_view rest_;
};

template <class T>
std::string encode(const T& value) {
  Encoder encoder;
  encoder.put(value);
  return encoder.take();
}

template <class T>
T decode(std::string_view bytes) {
  Decoder decoder(bytes);
  T value = decoder.read<T>();
  decoder.expect_done();
  return value;
}

}  // namespace weightcast
