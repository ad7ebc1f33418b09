#include "files/sparse.h"

#include <algorithm>
#include <array>

#include "store/encoding.h"

namespace weightcast {

std::uint64_t real_hole_bytes(const File& file, const Status& status) {
  const std::uint64_t mapped = file.mapped_hole_bytes(status.size).value_or(status.hole_bytes);
  if (mapped > 0) return std::min(mapped, status.hole_bytes);
  // NFS before 4.2 maps no holes, so there a sample has to tell.
  constexpr std::uint64_t kSamples = 16;
  const std::uint64_t blocks = status.size / kBlock;
  std::uint64_t zeros = 0;
  std::array<char, kBlock> block{};
  for (std::uint64_t i = 0; i < kSamples && blocks >= kSamples; ++i) {
    if (file.read_at(blocks * ((2 * i) + 1) / (2 * kSamples) * kBlock, block) && is_zero(block))
      ++zeros;
  }
  return std::min(status.size / kSamples * zeros, status.hole_bytes);
}

void write_sparsely(const File& file, std::uint64_t offset, std::span<const char> bytes) {
  const std::size_t blocks = block_count(bytes.size());
  for (std::size_t first = 0; first < blocks; ++first) {
    std::size_t end = first;
    while (end < blocks && !is_zero(block_at(bytes, end))) ++end;
    const std::size_t begin = first * kBlock;
    file.write_at(offset + begin,
                  bytes.subspan(begin, std::min(end * kBlock, bytes.size()) - begin));
    first = end;
  }
}

}  // namespace weightcast
