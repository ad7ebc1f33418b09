#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/digest.h"
#include "core/layout.h"

namespace weightcast {

// A receiver asks for a digest alone where it has bytes on its disk that may already be right.
enum class Part : std::uint8_t { bytes, digest, last = digest };

// How a chunk's bytes travel. Its digest is always that of the plain bytes.
enum class Encoding : std::uint8_t {
  plain,
  zeros,   // no bytes at all
  sparse,  // the 4 KiB blocks that are not all zero, then a bitmap of which they are
  last = sparse,
};

struct ChunkHeader {
  ChunkId chunk = 0;
  Encoding encoding = Encoding::plain;
  std::uint32_t length = 0;  // as encoded, and never more than the plain length
  Digest digest;

  bool operator==(const ChunkHeader&) const = default;
};

// Chunks that travel together. `payload` holds their bytes back to back, in a borrowed buffer.
struct Batch {
  std::vector<ChunkHeader> headers;
  std::span<const char> payload;
};

inline std::size_t payload_bytes(const std::vector<ChunkHeader>& headers) {
  std::size_t bytes = 0;
  for (const ChunkHeader& header : headers) bytes += header.length;
  return bytes;
}

}  // namespace weightcast
