// Structs in the protobuf encoding, so that a release can add a field which older ones skip.
// A field's number is its place in its struct, from 1. So a struct only ever grows at its end, and
// a field that is no longer used keeps its place. tests/formats/wire-v2.txt holds them to that. A
// field that an older writer lacks keeps its default value. A new enumerator is not skipped but
// refused, so it may only be sent to a peer that is known to understand it.
//
// Every field is written, whatever its value. A vector or an optional is a nested message that
// repeats field 1, which tells an empty one from one that the writer does not know of.
#pragma once

#include <boost/preprocessor/repetition.hpp>
#include <concepts>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <tuple>

#include "base/digest.h"
#include "base/fail.h"
#include "weightcast/report.h"

namespace weightcast {

// Ties the fields of a struct together, as Boost.PFR does from Boost 1.75 on. Specialise it for one
// of which only some travel.
template <class T>
struct Fields {
  struct Any {
    template <class Field>
    operator Field() const {
      std::abort();
    }
  };
  template <class... Counted>
  static constexpr int count() {
    if constexpr (requires { T{Counted{}..., Any{}}; }) return count<Counted..., Any>();
    return sizeof...(Counted);
  }

  static auto of([[maybe_unused]] auto& value) {
#define WEIGHTCAST_TIE(z, n, data)                   \
  if constexpr (count() == (n)) {                    \
    auto& [BOOST_PP_ENUM_PARAMS(n, field)] = value;  \
    return std::tie(BOOST_PP_ENUM_PARAMS(n, field)); \
  }
    BOOST_PP_REPEAT_FROM_TO(1, 28, WEIGHTCAST_TIE, ~)
    if constexpr (count() == 0) return std::tie();
  }
};

// Specialise for an enum that has no enumerator called `last`.
template <class Enum>
inline constexpr Enum kLastEnumerator = Enum::last;

namespace protobuf {

using Reader = protozero::pbf_reader;
using Writer = protozero::pbf_writer;

template <class T>
concept Number = std::unsigned_integral<T> || std::is_enum_v<T>;

template <Number T>
constexpr std::uint64_t largest() {
  if constexpr (std::is_enum_v<T>) {
    return static_cast<std::uint64_t>(kLastEnumerator<T>);
  } else {
    return std::numeric_limits<T>::max();
  }
}

// These read the field that `in` is at, and check its type, which protozero only asserts.
std::uint64_t get_number(Reader& in, std::uint64_t most);
std::string_view get_bytes(Reader& in);

void put(Writer& out, std::uint32_t field, const std::string& text);
void put(Writer& out, std::uint32_t field, const Digest& digest);
void put(Writer& out, std::uint32_t field, Seconds span);
void get(Reader& in, std::string& text);
void get(Reader& in, Digest& digest);
void get(Reader& in, Seconds& span);

template <class T>
void put_all(Writer out, const T& value);
template <class T>
void get_all(Reader in, T& value);

template <class T>
void put(Writer& out, std::uint32_t field, const T& value) {
  if constexpr (Number<T>) {
    out.add_uint64(field, static_cast<std::uint64_t>(value));
  } else if constexpr (std::signed_integral<T>) {
    out.add_sint64(field, value);
  } else {
    std::string nested;
    put_all(Writer(nested), value);
    out.add_message(field, nested);
  }
}

template <class T>
void get(Reader& in, T& value) {
  if constexpr (Number<T>) {
    value = static_cast<T>(get_number(in, largest<T>()));
  } else if constexpr (std::signed_integral<T>) {
    value = static_cast<T>(
        protozero::decode_zigzag64(get_number(in, largest<std::make_unsigned_t<T>>())));
  } else {
    const std::string_view nested = get_bytes(in);
    get_all(Reader(nested.data(), nested.size()), value);
  }
}

template <class T>
void put_all(Writer out, const T& value) {
  if constexpr (requires { value.has_value(); }) {
    if (value) put(out, 1, *value);
  } else if constexpr (requires { value.begin(); }) {
    for (const auto& element : value) put(out, 1, element);
  } else {
    std::uint32_t field = 0;
    std::apply([&](const auto&... each) { (put(out, ++field, each), ...); }, Fields<T>::of(value));
  }
}

template <class T>
void get_all(Reader in, T& value) {
  if constexpr (requires { value.has_value(); }) {
    value.reset();
    while (in.next(1)) get(in, value.emplace(typename T::value_type{}));
  } else if constexpr (requires { value.begin(); }) {
    // Elements without any of their fields would make a small message fill the memory.
    constexpr std::size_t kMostGrowth = 64;
    const std::size_t most = kMostGrowth * in.length() / sizeof(typename T::value_type);
    value.clear();
    while (in.next(1)) {
      if (value.size() >= most) fail_protocol("a message holds a list of empty things");
      get(in, value.emplace_back());
    }
  } else {
    while (in.next()) {
      std::uint32_t field = 0;
      const bool known = std::apply(
          [&](auto&... each) { return ((++field == in.tag() && (get(in, each), true)) || ...); },
          Fields<T>::of(value));
      if (!known) in.skip();
    }
  }
}

}  // namespace protobuf

template <class T>
std::string encode(const T& value) {
  std::string bytes;
  protobuf::put_all(protobuf::Writer(bytes), value);
  return bytes;
}

// Throws Failure (protocol) on anything malformed.
template <class T>
T decode(std::string_view bytes) {
  T value{};
  try {
    protobuf::get_all(protobuf::Reader(bytes.data(), bytes.size()), value);
  } catch (const protozero::exception&) {
    fail_protocol("a message is malformed");
  }
  return value;
}

}  // namespace weightcast
