// Between a chunk's plain bytes and the form in which it travels. A new Encoding goes here.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "base/digest.h"
#include "codec/compressor.h"
#include "core/batch.h"

namespace weightcast {

// A chunk's plain bytes, in someone's buffer.
struct Content {
  std::span<char> bytes;
  bool hole = false;  // all zeros, and `bytes` was left as it was

  // Empty for a hole.
  [[nodiscard]] std::span<const char> plain() const { return hole ? std::span<char>() : bytes; }
  [[nodiscard]] Digest digest() const;
};

// Holes are found in blocks of this size.
inline constexpr std::size_t kBlock = 4096;

inline std::size_t block_count(std::size_t bytes) { return (bytes + kBlock - 1) / kBlock; }

template <class Byte>
std::span<Byte> block_at(std::span<Byte> bytes, std::size_t index) {
  return bytes.subspan(index * kBlock, std::min(kBlock, bytes.size() - (index * kBlock)));
}

bool is_zero(std::span<const char> block);

// Encodes in place, and sets the header's encoding and length. `sparse` if its file has holes. It
// is compressed only if there is a `compressor`.
void encode_chunk(const Content& content, bool sparse, codec::Compressor* compressor,
                  ChunkHeader& header);

// The plain bytes: the payload itself, or `buffer`, which has their length. Empty for a hole.
// Nothing if the payload does not describe exactly so many bytes.
std::optional<std::span<const char>> decode_chunk(Encoding encoding, std::span<const char> payload,
                                                  bool sparse, codec::Compressor& compressor,
                                                  std::span<char> buffer);

// The digest of `plain`, or of `length` zeros if it is empty.
Digest digest_of_chunk(std::span<const char> plain, std::size_t length);

}  // namespace weightcast
