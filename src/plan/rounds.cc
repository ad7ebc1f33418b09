#include "plan/rounds.h"

#include <algorithm>
#include <map>

#include "base/codec.h"

namespace weightcast {
namespace {

constexpr std::size_t kLabelBytes = 25;
// One worker takes a whole round, and creating a file costs as much as writing several KiB.
constexpr std::size_t kChunksPerRound = 4'096;

}  // namespace

std::size_t PackedRound::bytes() const { return payload_bytes + (chunks.size() * kLabelBytes); }

void PackedRound::write_label(std::span<char> round, std::size_t index,
                              const ChunkHeader& header) const {
  Encoder label;
  label.put_fixed(chunks[index], 4);
  label.put_fixed(static_cast<std::uint64_t>(header.encoding), 1);
  label.put_fixed(header.length, 4);
  label.put(header.digest);
  label.take().copy(round.subspan(payload_bytes + (index * kLabelBytes)).data(), kLabelBytes);
}

std::optional<ChunkHeader> PackedRound::read_label(std::span<const char> round,
                                                   std::size_t index) const {
  Decoder label({round.subspan(payload_bytes + (index * kLabelBytes)).data(), kLabelBytes});
  const ChunkHeader header{.chunk = static_cast<ChunkId>(label.get_fixed(4)),
                           .encoding = static_cast<Encoding>(label.get_fixed(1)),
                           .length = static_cast<std::uint32_t>(label.get_fixed(4)),
                           .digest = label.read<Digest>()};
  return header.chunk == chunks[index] && header.encoding <= Encoding::last ? std::optional(header)
                                                                            : std::nullopt;
}

std::vector<PackedRound> pack_rounds(const Layout& layout, const ChunkList& chunks,
                                     const std::vector<Rank>& ranks,
                                     std::size_t most_payload_bytes) {
  std::map<Rank, std::vector<PackedRound>> by_owner;
  for (const ChunkId chunk : chunks) {
    const Extent extent = layout.extent(chunk);
    const Entry& entry = layout.manifest()[extent.entry];
    if (entry.sparse() || !std::ranges::binary_search(ranks, entry.owner)) continue;
    std::vector<PackedRound>& own = by_owner[entry.owner];
    if (own.empty() || own.back().chunks.size() == kChunksPerRound ||
        own.back().payload_bytes + extent.length > most_payload_bytes) {
      own.push_back({.owner = entry.owner});
    }
    own.back().chunks.push_back(chunk);
    own.back().payload_bytes += extent.length;
  }
  std::vector<PackedRound> rounds;
  for (std::size_t turn = 0; !by_owner.empty(); ++turn) {
    for (auto& [owner, own] : by_owner) rounds.push_back(std::move(own[turn]));
    std::erase_if(by_owner, [&](const auto& item) { return item.second.size() == turn + 1; });
  }
  return rounds;
}

}  // namespace weightcast
