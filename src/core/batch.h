#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "base/digest.h"
#include "core/layout.h"

namespace weightcast {

// What a receiver asks for.
enum class Part : std::uint8_t {
  bytes,
  digest,  // where it has bytes on its disk that may already be right
  delta,   // or the bytes, if the sender has no smaller delta
  last = delta,
};
inline constexpr std::size_t kParts = 3;

// How a chunk's bytes travel. Its digest is always that of the plain bytes.
enum class Encoding : std::uint8_t {
  plain,
  zeros,       // no bytes at all
  sparse,      // the 4 KiB blocks that are not all zero, then a bitmap of which they are
  compressed,  // see codec/compressor.h. Only for a receiver that has asked for it
  delta,       // see store/delta.h. Likewise
  last = delta,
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
  // What deltas have left to their base: scattered numbers, which are part of `plain`, and whole
  // stretches, which are not.
  std::uint64_t unchanged = 0;
  std::uint64_t reused = 0;

  static ByteCount uncompressed(std::uint64_t bytes) { return {bytes, bytes}; }
  ByteCount& operator+=(const ByteCount& more) {
    return *this = {plain + more.plain, wire + more.wire, unchanged + more.unchanged,
                    reused + more.reused};
  }
};

// Thread-safe.
class ByteCounter {
 public:
  void operator+=(const ByteCount& more) {
    plain_ += more.plain;
    wire_ += more.wire;
    unchanged_ += more.unchanged;
    reused_ += more.reused;
  }
  [[nodiscard]] ByteCount total() const { return {plain_, wire_, unchanged_, reused_}; }

 private:
  std::atomic<std::uint64_t> plain_ = 0;
  std::atomic<std::uint64_t> wire_ = 0;
  std::atomic<std::uint64_t> unchanged_ = 0;
  std::atomic<std::uint64_t> reused_ = 0;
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
