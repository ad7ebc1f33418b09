#include "base/codec.h"

#include "base/fail.h"

namespace weightcast {

void Encoder::put_fixed(std::uint64_t value, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) bytes_ += static_cast<char>(value >> (8 * i));
}

void Encoder::put(std::string_view text) {
  put_unsigned(text.size());
  bytes_ += text;
}

void Encoder::put(const Digest& digest) {
  put_fixed(digest.low, 8);
  put_fixed(digest.high, 8);
}

void Encoder::put_unsigned(std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
  bytes_ += static_cast<char>(value);
}

void Encoder::put_signed(std::int64_t value) {
  const std::uint64_t doubled = static_cast<std::uint64_t>(value) << 1;
  put_unsigned(value < 0 ? ~doubled : doubled);
}

std::string_view Decoder::get_raw(std::size_t size) {
  if (size > rest_.size()) fail_protocol("a message is cut short");
  const std::string_view bytes = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return bytes;
}

std::uint64_t Decoder::get_fixed(std::size_t width) {
  std::uint64_t value = 0;
  unsigned shift = 0;
  for (const char byte : get_raw(width)) {
    value |= std::uint64_t{static_cast<unsigned char>(byte)} << shift;
    shift += 8;
  }
  return value;
}

void Decoder::get(std::string& text) { text = get_raw(get_unsigned(rest_.size())); }

void Decoder::get(Digest& digest) {
  digest.low = get_fixed(8);
  digest.high = get_fixed(8);
}

std::uint64_t Decoder::get_unsigned(std::uint64_t most) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = get_fixed(1);
    if (shift == 63 && byte > 1) break;
    value |= (byte & 0x7f) << shift;
    if (value > most) break;
    if (byte < 0x80) return value;
  }
  fail_protocol("a message holds a number that is out of range");
}

void Decoder::get(std::int64_t& value) {
  const std::uint64_t zigzag = get_unsigned(UINT64_MAX);
  value = static_cast<std::int64_t>((zigzag & 1) != 0 ? ~(zigzag >> 1) : zigzag >> 1);
}

}  // namespace weightcast
