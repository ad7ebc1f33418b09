#include "store/encoding.h"

#include "base/copy_bytes.h"

#include <array>
#include <cstring>
#include <vector>

namespace weightcast {
namespace {

bool has_bit(std::span<const char> bitmap, std::size_t index) {
  return ((static_cast<unsigned char>(bitmap[index / 8]) >> (index % 8)) & 1U) != 0;
}

// Drops the blocks that are all zero, if that makes it shorter.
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
  copy_bytes(bitmap, out);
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
    copy_bytes(data.first(block.size()), block);
    data = data.subspan(block.size());
  }
  return data.empty();
}

}  // namespace

Digest Content::digest() const { return digest_of_chunk(plain(), bytes.size()); }

bool is_zero(std::span<const char> block) {
  static constexpr std::array<char, kBlock> kZeros{};
  return std::memcmp(block.data(), kZeros.data(), block.size()) == 0;
}

void encode_chunk(const Content& content, bool sparse, codec::Compressor* compressor,
                  ChunkHeader& header) {
  header.encoding = content.hole ? Encoding::zeros : Encoding::plain;
  header.length = static_cast<std::uint32_t>(content.plain().size());
  if (sparse && !content.hole) squeeze(content.bytes, header);
  if (compressor == nullptr || header.encoding != Encoding::plain) return;
  const std::span<const char> compressed = compressor->compress(content.bytes);
  if (compressed.empty()) return;
  copy_bytes(compressed, content.bytes);
  header.encoding = Encoding::compressed;
  header.length = static_cast<std::uint32_t>(compressed.size());
}

std::optional<std::span<const char>> decode_chunk(Encoding encoding, std::span<const char> payload,
                                                  bool sparse, codec::Compressor& compressor,
                                                  std::span<char> buffer) {
  if (encoding == Encoding::plain && payload.size() == buffer.size()) return payload;
  if (encoding == Encoding::zeros && sparse && payload.empty()) return payload;
  if (encoding == Encoding::sparse && sparse && expand(payload, buffer)) return buffer;
  if (encoding == Encoding::compressed && payload.size() < buffer.size() &&
      compressor.decompress(payload, buffer))
    return buffer;
  return std::nullopt;
}

Digest digest_of_chunk(std::span<const char> plain, std::size_t length) {
  if (!plain.empty()) return digest_of(plain);
  static thread_local std::pair<std::size_t, Digest> last_hole;
  if (last_hole.first != length) last_hole = {length, digest_of(std::vector<char>(length))};
  return last_hole.second;
}

}  // namespace weightcast
