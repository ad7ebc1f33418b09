// How chunks are packed into the broadcasts of a collective. Every member works out the same rounds
// from the same list, so they need no agreeing on.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/batch.h"

namespace weightcast {

// Room for each chunk's plain bytes, and then a label for each: its header. The label has the
// chunk's number, so that ranks that have got out of step cannot put right bytes in a wrong place.
struct PackedRound {
  Rank owner = 0;
  ChunkList chunks;
  std::size_t payload_bytes = 0;

  [[nodiscard]] std::size_t bytes() const;
  // `round` has bytes() in all.
  void write_label(std::span<char> round, std::size_t index, const ChunkHeader& header) const;
  // Empty if it is the label of another chunk, or no label.
  [[nodiscard]] std::optional<ChunkHeader> read_label(std::span<const char> round,
                                                      std::size_t index) const;
};

// Owners take turns, so that all their disks work at once. Chunks are left out if their owner is
// not among `ranks`, which is sorted, or if their file is sparse: its holes would travel as zeros.
std::vector<PackedRound> pack_rounds(const Layout& layout, const ChunkList& chunks,
                                     const std::vector<Rank>& ranks,
                                     std::size_t most_payload_bytes);

}  // namespace weightcast
