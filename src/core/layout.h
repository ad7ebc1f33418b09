// How a manifest is cut into chunks.
#pragma once

#include <cstdint>
#include <vector>

#include "core/index_set.h"
#include "core/manifest.h"

namespace weightcast {

// Numbered through the manifest in order. The numbers last for one transfer: between transfers a
// chunk is known by its file and offset.
using ChunkId = std::uint32_t;
using ChunkList = std::vector<ChunkId>;

// Chunks that take the same way. An owner's chunks alternate between two lanes, a batch at a time.
using Lane = std::uint32_t;
inline Lane lane_of(Rank owner, unsigned stripe) { return (2 * owner) + stripe; }

// Both are powers of two.
struct Granularity {
  std::uint32_t chunk_bytes = 0;  // the unit of verifying and of reuse
  std::uint32_t batch_bytes = 0;  // the most that one message of chunks carries
};

struct JobShape {
  std::uint64_t bytes = 0;
  std::size_t hops = 0;           // see longest_way()
  bool may_reuse = false;         // some destination already has files
  std::uint64_t upper_bound = 0;  // the user's, on a chunk and a batch; 0 for none
  std::uint64_t rate_limit = 0;   // the lowest of any member; 0 for none
  bool pulled = false;
  bool has_deltas = false;
};

// Throws Failure (limit) if the upper bound would make too many chunks.
Granularity choose_granularity(const JobShape& job);
// The most that one broadcast of a collective carries.
std::uint32_t choose_round_bytes(const JobShape& job, Granularity granularity);
// Throws Failure (protocol) if choose_granularity() cannot have given this for so many bytes.
void check_granularity(Granularity granularity, std::uint64_t bytes);

struct Extent {
  EntryId entry = 0;
  std::uint64_t offset = 0;
  std::uint32_t length = 0;
};

// A place at which a chunk has to end, because a transfer spec gives the next byte to someone else.
struct Cut {
  EntryId entry = 0;
  std::uint64_t offset = 0;

  auto operator<=>(const Cut&) const = default;
};

// Immutable, so any thread may read it.
class Layout {
 public:
  Layout(Manifest manifest, Granularity granularity, std::vector<Cut> cuts = {});

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] Granularity granularity() const { return granularity_; }
  [[nodiscard]] ChunkId chunk_count() const { return first_chunk_.back(); }

  [[nodiscard]] Run chunks_of(EntryId entry) const;
  [[nodiscard]] Extent extent(ChunkId chunk) const;
  [[nodiscard]] Lane lane(ChunkId chunk) const;

 private:
  Manifest manifest_;
  Granularity granularity_;
  std::vector<ChunkId> first_chunk_;    // by entry, and one past the end
  std::vector<EntryId> entry_of_;       // by chunk
  std::vector<std::uint64_t> offsets_;  // by chunk, if there are cuts
};

}  // namespace weightcast
