#include "wire/v1.h"

#include "base/clock.h"
#include "base/codec.h"
#include "wire/catalog_pages.h"
#include "wire/frame.h"
#include "wire/public_fields.h"

namespace weightcast::v1 {
namespace {

template <class T, class... Any>
constexpr bool kIsAny = (std::same_as<T, Any> || ...);

// How many fields each struct had in 0.1.0. Those that were added since are left out.
template <class T>
constexpr std::size_t field_count() {
  using namespace msg;  // NOLINT(google-build-using-namespace)
  if (kIsAny<T, Entries, Warning, Served, Taken>) return 1;
  if (kIsAny<T, Pins, Fallback, Chunks, StatedHash, Replica, Attributes>) return 2;
  if (kIsAny<T, Refusal, Read, OpenStream, Stretch>) return 3;
  if (kIsAny<T, Browse, Pool, ChunkHeader>) return 4;
  if (kIsAny<T, Error, FileIdentity>) return 5;
  if (kIsAny<T, Pin>) return 6;
  return kIsAny<T, Bid, Catalog> ? 7 : 0;
}

template <class T>
void for_each_field(T& value, const auto& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (field_count<Plain>() == 0) {
    fail_unexpected_message();
  } else {
    [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      (visit(std::get<Index>(Fields<Plain>::of(value))), ...);
    }(std::make_index_sequence<field_count<Plain>()>());
  }
}

template <class T>
void write(Encoder& out, const T& value) {
  if constexpr (protobuf::Number<T>) {
    out.put(static_cast<std::uint64_t>(value));
  } else if constexpr (kIsAny<T, std::int64_t, std::string, Digest>) {
    out.put(value);
  } else if constexpr (kIsAny<T, Seconds>) {
    out.put(std::chrono::round<std::chrono::microseconds>(to_duration(value)).count());
  } else if constexpr (requires { value.has_value(); }) {
    write(out, value.has_value());
    if (value) write(out, *value);
  } else if constexpr (requires { value.begin(); }) {
    out.put(value.size());
    for (const auto& element : value) write(out, element);
  } else {
    for_each_field(value, [&](const auto& field) { write(out, field); });
  }
}

template <class T>
void read(Decoder& in, T& value) {
  if constexpr (protobuf::Number<T>) {
    value = static_cast<T>(in.get_unsigned(protobuf::largest<T>()));
  } else if constexpr (kIsAny<T, std::int64_t, std::string, Digest>) {
    in.get(value);
  } else if constexpr (kIsAny<T, Seconds>) {
    value = std::chrono::microseconds(in.read<std::int64_t>());
  } else if constexpr (requires { value.has_value(); }) {
    if (in.read<bool>()) read(in, value.emplace(typename T::value_type{}));
  } else if constexpr (requires { value.begin(); }) {
    for (auto left = in.get_unsigned(in.rest().size()); left > 0; --left)
      read(in, value.emplace_back());
  } else {
    for_each_field(value, [&](auto& field) { read(in, field); });
  }
}

std::string write_whole(const auto& value) {
  Encoder out;
  write(out, value);
  return out.take();
}

void read_whole(std::string_view bytes, auto& value) {
  Decoder in(bytes);
  read(in, value);
  if (!in.done()) fail_protocol("a message has bytes left over");
}

}  // namespace

std::string encode(const Message& message) {
  return std::visit([](const auto& kind) { return write_whole(kind); }, message);
}

void decode(std::string_view bytes, Message& message) {
  std::visit([&](auto& kind) { read_whole(bytes, kind); }, message);
}

std::string encode(const Catalog& catalog) { return write_whole(catalog); }

void decode(std::string_view bytes, Catalog& catalog) { read_whole(bytes, catalog); }

}  // namespace weightcast::v1
