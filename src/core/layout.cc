#include "core/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "core/limits.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A batch is passed on only once it is verified, so filling the plan costs one batch a hop.
// That is kept to this fraction of the job.
constexpr std::uint64_t kJobsPerFill = 256;
// Below this the system calls dominate. Above the next, a batch leaves the core's cache between
// being read, hashed and written.
constexpr std::uint64_t kSmallBatch = 32 << 10;
constexpr std::uint64_t kLargeBatch = 512 << 10;
// One changed byte resends its whole chunk, so chunks are small where there is something to reuse,
// as long as their digests stay a small table.
constexpr std::uint64_t kReuseChunk = 32 << 10;
constexpr std::uint64_t kComfortableChunks = 1 << 20;
// A receipt is of use only to a run with the same chunks, so in a pull they do not follow the
// group.
constexpr std::uint64_t kPulledChunk = 128 << 10;
// A delta costs some 60 bytes besides its changes, and a small one fills the plan in no time.
// Batches grow no more than this for it, since the base may not help.
constexpr std::uint64_t kSmallDeltaBatch = 128 << 10;
constexpr std::uint64_t kGrowthForDeltas = 4;
// Under a rate limit, smaller batches keep the flow even.
constexpr std::uint64_t kBatchesPerSecond = 16;

std::uint64_t size_for_count(std::uint64_t bytes, std::uint64_t count) {
  return std::bit_ceil((bytes + count - 1) / count);
}

}  // namespace

Granularity choose_granularity(const JobShape& job) {
  const std::uint64_t per_fill = job.bytes / kJobsPerFill / std::max<std::size_t>(job.hops, 1);
  std::uint64_t batch = std::clamp(per_fill, kSmallBatch, kLargeBatch);
  if (job.has_deltas)
    batch = std::clamp(kGrowthForDeltas * per_fill, kSmallDeltaBatch, kLargeBatch);
  if (job.rate_limit != 0) batch = std::min(batch, job.rate_limit / kBatchesPerSecond);
  batch = std::bit_floor(std::max<std::uint64_t>(batch, limits::kSmallestChunk));

  std::uint64_t most = limits::kLargestChunk;
  if (job.upper_bound != 0) {
    most = std::bit_floor(std::clamp<std::uint64_t>(job.upper_bound, limits::kSmallestChunk, most));
  }
  if (const auto least = size_for_count(job.bytes, limits::kWholeChunks); least > most) {
    fail(ErrorCode::limit,
         fmt::format("chunks of {} would pass the limit of {} in one transfer", format_size(most),
                     limits::kWholeChunks),
         fmt::format("raise --chunk-size to {} or leave it out", format_size(least)));
  }
  std::uint64_t chunk = job.may_reuse && !job.has_deltas ? std::min(batch, kReuseChunk) : batch;
  if (job.pulled) chunk = kPulledChunk;
  chunk = std::min(std::max(chunk, size_for_count(job.bytes, kComfortableChunks)), most);
  return {.chunk_bytes = static_cast<std::uint32_t>(chunk),
          .batch_bytes = static_cast<std::uint32_t>(std::clamp(batch, chunk, most))};
}

std::uint32_t choose_round_bytes(const JobShape& job, Granularity granularity) {
  // NCCL needs several MiB in a call to reach a fabric's rate, and gains little past this.
  std::uint64_t bytes = 16 << 20;
  if (job.upper_bound != 0) bytes = std::min(bytes, job.upper_bound);
  if (job.rate_limit != 0) bytes = std::min(bytes, job.rate_limit / kBatchesPerSecond);
  return static_cast<std::uint32_t>(std::max<std::uint64_t>(bytes, granularity.chunk_bytes));
}

void check_granularity(Granularity granularity, std::uint64_t bytes) {
  const auto [chunk, batch] = granularity;
  if (!std::has_single_bit(chunk) || chunk < limits::kSmallestChunk || batch < chunk ||
      batch > limits::kLargestChunk || bytes / chunk > limits::kWholeChunks) {
    fail_protocol(fmt::format("the coordinator chose an impossible chunk size, {} bytes", chunk));
  }
}

Layout::Layout(Manifest manifest, Granularity granularity, std::vector<Cut> cuts)
    : manifest_(std::move(manifest)), granularity_(granularity) {
  check_granularity(granularity, manifest_.bytes());
  first_chunk_.reserve(std::size_t{manifest_.size()} + 1);
  std::ranges::sort(cuts);
  for (EntryId id = 0; id < manifest_.size(); ++id) {
    first_chunk_.push_back(static_cast<ChunkId>(entry_of_.size()));
    const std::uint64_t step = granularity.chunk_bytes;
    for (std::uint64_t offset = 0; offset < manifest_[id].size;) {
      entry_of_.push_back(id);
      if (!cuts.empty()) offsets_.push_back(offset);
      const auto cut = std::ranges::upper_bound(cuts, Cut{id, offset});
      offset += step - (offset % step);
      if (cut != cuts.end() && cut->entry == id) offset = std::min(offset, cut->offset);
    }
  }
  first_chunk_.push_back(static_cast<ChunkId>(entry_of_.size()));
}

Run Layout::chunks_of(EntryId entry) const {
  return {.first = first_chunk_[entry], .count = first_chunk_[entry + 1] - first_chunk_[entry]};
}

Extent Layout::extent(ChunkId chunk) const {
  const EntryId entry = entry_of_[chunk];
  const auto start_of = [&](ChunkId id) {
    if (id == first_chunk_[entry + 1]) return manifest_[entry].size;
    return offsets_.empty() ? std::uint64_t{id - first_chunk_[entry]} * granularity_.chunk_bytes
                            : offsets_[id];
  };
  const std::uint64_t offset = start_of(chunk);
  return {.entry = entry,
          .offset = offset,
          .length = static_cast<std::uint32_t>(start_of(chunk + 1) - offset)};
}

Lane Layout::lane(ChunkId chunk) const {
  const std::uint32_t chunks_per_batch = granularity_.batch_bytes / granularity_.chunk_bytes;
  return lane_of(manifest_[entry_of_[chunk]].owner, chunk / chunks_per_batch % 2);
}

}  // namespace weightcast
