// How much a member does at once. Each worker and each upstream has one buffer, so --buffers
// bounds both.
#pragma once

#include <algorithm>

#include "core/limits.h"
#include "weightcast/options.h"

namespace weightcast {

// Those of `given` that decide how bytes move, and none that decides which.
inline TransferOptions only_speed_options(const TransferOptions& given) {
  return {.transport = given.transport,
          .rdma_devices = given.rdma_devices,
          .gpu = given.gpu,
          .chunk_size = given.chunk_size,
          .buffers = given.buffers,
          .streams = given.streams,
          .limit_rate = given.limit_rate,
          .sync = given.sync,
          .compress = given.compress,
          .direct_io = given.direct_io};
}

inline std::size_t within_buffers(std::size_t count, const TransferOptions& options) {
  return options.buffers == 0 ? count : std::min<std::size_t>(count, options.buffers);
}

// Few enough not to crowd the training job next door.
inline std::size_t disk_workers(std::size_t cores, const TransferOptions& options) {
  return within_buffers(std::clamp<std::size_t>(cores, 2, 8), options);
}

// Beside the caller, for a pass over the weights in memory. More would gain nothing from the bus.
inline std::size_t memory_helpers(std::size_t cores, const TransferOptions& options) {
  return within_buffers(std::clamp<std::size_t>(cores, 1, 16), options) - 1;
}

// Enough to fill the link of a gather's root when some of its upstreams are slow.
inline std::size_t upstreams_at_once(const TransferOptions& options) {
  return within_buffers(8, options);
}

// Of one link: one for each card.
inline std::size_t streams_at_first(std::size_t cards, const TransferOptions& options) {
  const std::size_t wanted = options.streams == 0 ? cards : options.streams;
  return within_buffers(std::clamp<std::size_t>(wanted, 1, limits::kStreams), options);
}

// Once those of a link are bound by the CPU. Streams that share a link's rate would only make each
// batch slower to pass on, so none is added before. A relay needs half its cores for sending.
inline std::size_t streams_when_busy(std::size_t streams, std::size_t cores,
                                     const TransferOptions& options) {
  constexpr std::size_t kMostAdded = 16;
  if (options.streams != 0) return streams;
  return std::max(streams, within_buffers(std::min({2 * streams, cores / 2, kMostAdded}), options));
}

// Once those of a link wait for their windows, or for packets that were lost. They take little CPU.
inline std::size_t streams_on_long_path(std::size_t streams, const TransferOptions& options) {
  constexpr std::size_t kMostAdded = 32;
  if (options.streams != 0) return streams;
  return std::max(streams, within_buffers(std::min(2 * streams, kMostAdded), options));
}

// Each is pinned memory, as much GPU memory, and a worker.
inline std::size_t nccl_slots(const TransferOptions& options) {
  return within_buffers(16, options);
}

}  // namespace weightcast
