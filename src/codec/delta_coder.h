// One chunk as its differences from as many other bytes, its base. docs/delta-format.md has the
// format.
#pragma once

#include "codec/compressor.h"
#include "codec/dense_delta.h"
#include "codec/sparse_delta.h"

namespace weightcast::codec {

struct Differences {
  std::span<const char> coded;
  std::size_t same_bytes = 0;     // in whole stretches that have not changed
  std::size_t changed_bytes = 0;  // of the numbers that have, and of all that is not like its base
};

// Whether one looks like a later version of the other, going by a sample.
bool resembles(std::span<const char> base, std::span<const char> bytes);

// One thread at a time may use it. It takes its working memory, which is bounded, on first use.
class DeltaCoder {
 public:
  explicit DeltaCoder(const Kernels& kernels = fastest_kernels())
      : sparse_(kernels), dense_(kernels) {}

  // `cuts` are rising offsets at which the kind of data may change. The result lasts until the next
  // call. Nothing if the base does not help.
  std::optional<Differences> encode(std::span<const char> base, std::span<const char> chunk,
                                    std::span<const std::size_t> cuts, Compressor& compressor);
  // Turns the base into the chunk. False unless `coded`, which may be anything, stands for exactly
  // so many bytes.
  [[nodiscard]] bool apply(std::span<const char> coded, std::span<char> bytes,
                           Compressor& compressor);

 private:
  struct Segment;

  static std::vector<Segment> divide(std::span<const Byte> base, std::span<const Byte> chunk,
                                     std::span<const std::size_t> cuts);
  // Returns how many bytes have changed, or nothing if it has written them without their base.
  std::optional<std::size_t> put(const Segment& segment, std::span<const Byte> before,
                                 std::span<const Byte> after, Compressor& compressor,
                                 ByteWriter& out);

  SparseDelta sparse_;
  DenseDelta dense_;
  std::vector<Byte> coded_;
};

}  // namespace weightcast::codec
