#include "files/sparse.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace weightcast {
namespace {

constexpr std::size_t kBlock = 4096;

std::size_t block_count(std::size_t bytes) { return (bytes + kBlock - 1) / kBlock; }

template <class Byte>
std::span<Byte> block_at(std::span<Byte> bytes, std::size_t index) {
  return bytes.subspan(index * kBlock, std::min(kBlock, bytes.size() - (index * kBlock)));
}

bool is_zero(std::span<const char> block) {
  static constexpr std::array<char, kBlock> kZeros{};
  return std::memcmp(block.data(), kZeros.data(), block.size()) == 0;
}

bool has_bit(std::span<const char> bitmap, std::size_t index) {
  return ((static_cast<unsigned char>(bitmap[index / 8]) >> (index % 8)) & 1U) != 0;
}

}  // namespace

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

void squeeze(std::span<char> bytes, ChunkHeader& header) {
  const std::size_t blocks = block_count(bytes.size());
  std::vector<char> bitmap((blocks + 7) / 8);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < blocks; ++i) {
    if (is_zero(block_at(bytes, i))) continue;
    bitmap[i / 8] = static_cast<char>(static_cast<unsigned char>(bitmap[i / 8]) | (1U << (i % 8)));
    kept += block_at(bytes, i).size();
  }
  if (kept == 0) {
    header.encoding = Encoding::zeros;
    header.length = 0;
    return;
  }
  if (kept + bitmap.size() >= bytes.size()) {
    header.encoding = Encoding::plain;
    header.length = static_cast<std::uint32_t>(bytes.size());
    return;
  }
  std::span<char> out = bytes;
  for (std::size_t i = 0; i < blocks; ++i) {
    if (!has_bit(bitmap, i)) continue;
    const auto block = block_at(bytes, i);
    std::memmove(out.data(), block.data(), block.size());
    out = out.subspan(block.size());
  }
  std::ranges::copy(bitmap, out.begin());
  header.encoding = Encoding::sparse;
  header.length = static_cast<std::uint32_t>(kept + bitmap.size());
}

bool expand(std::span<const char> encoded, std::span<char> plain) {
  const std::size_t blocks = block_count(plain.size());
  const std::size_t bitmap_bytes = (blocks + 7) / 8;
  if (encoded.size() < bitmap_bytes) return false;
  const auto bitmap = encoded.last(bitmap_bytes);
  auto data = encoded.first(encoded.size() - bitmap_bytes);
  for (std::size_t i = 0; i < blocks; ++i) {
    const auto block = block_at(plain, i);
    if (!has_bit(bitmap, i)) {
      std::ranges::fill(block, 0);
      continue;
    }
    if (data.size() < block.size()) return false;
    std::ranges::copy(data.first(block.size()), block.begin());
    data = data.subspan(block.size());
  }
  return data.empty();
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

Digest digest_of_zeros(std::uint32_t length) {
  static thread_local std::optional<std::uint32_t> last_length;
  static thread_local Digest last_digest;
  if (last_length != length) {
    last_digest = digest_of(std::vector<char>(length));
    last_length = length;
  }
  return last_digest;
}

}  // namespace weightcast
