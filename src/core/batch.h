#pragma once

#include <atomic>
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
  zeros,       // no bytes at all
  sparse,      // the 4 KiB blocks that are not all zero, then a bitmap of which they are
  compressed,  // see codec/compressor.h. Only for a receiver that has asked for it
  last = compressed,
};

struct ChunkHeader {
  ChunkId chunk = 0;
  Encoding encoding = Encoding::plain;
  std::uint32_t length = 0;  // as encoded, and never more than the plain length
  Digest digest;

  bool operator==(const ChunkHeader&) const = default;
};

// What a sender may do about compression, for one batch.
enum class Coding : std::uint8_t {
  none,
  pass_on,   // chunks that came compressed go on as they came
  compress,  // and the others are compressed here
};

// An amount of file content. Holes count in neither.
struct ByteCount {
  std::uint64_t plain = 0;
  std::uint64_t wire = 0;  // as it travelled

  static ByteCount uncompressed(std::uint64_t bytes) { return {bytes, bytes}; }
  ByteCount& operator+=(const ByteCount& more) {
    return *this = {plain + more.plain, wire + more.wire};
  }
};

// Thread-safe.
class ByteCounter {
 public:
  void operator+=(const ByteCount& more) {
    plain_ += more.plain;
    wire_ += more.wire;
  }
  [[nodiscard]] ByteCount total() const { return {plain_, wire_}; }

 private:
  std::atomic<std::uint64_t> plain_ = 0;
  std::atomic<std::uint64_t> wire_ = 0;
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
