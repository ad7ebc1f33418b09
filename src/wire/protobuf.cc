#include "wire/protobuf.h"

#include "base/clock.h"
#include "base/codec.h"

namespace weightcast::protobuf {
namespace {

void expect(const Reader& in, protozero::pbf_wire_type type) {
  if (in.wire_type() != type) fail_protocol("a field of a message is of the wrong type");
}

}  // namespace

std::uint64_t get_number(Reader& in, std::uint64_t most) {
  expect(in, protozero::pbf_wire_type::varint);
  const std::uint64_t value = in.get_uint64();
  if (value > most) fail_protocol("a message holds a number that is out of range");
  return value;
}

std::string_view get_bytes(Reader& in) {
  expect(in, protozero::pbf_wire_type::length_delimited);
  const protozero::data_view bytes = in.get_view();
  return {bytes.data(), bytes.size()};
}

void put(Writer& out, std::uint32_t field, const std::string& text) { out.add_bytes(field, text); }

void put(Writer& out, std::uint32_t field, const Digest& digest) {
  Encoder bytes;
  bytes.put(digest);
  out.add_bytes(field, bytes.take());
}

void put(Writer& out, std::uint32_t field, Seconds span) {
  out.add_sint64(field, std::chrono::round<std::chrono::microseconds>(to_duration(span)).count());
}

void get(Reader& in, std::string& text) { text = get_bytes(in); }

void get(Reader& in, Digest& digest) { Decoder(get_bytes(in)).get(digest); }

void get(Reader& in, Seconds& span) {
  span = std::chrono::microseconds(protozero::decode_zigzag64(get_number(in, UINT64_MAX)));
}

}  // namespace weightcast::protobuf
