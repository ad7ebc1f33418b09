// How much a member does at once. Each worker and each supplier has one buffer, so --buffers
// bounds both.
#pragma once

#include <algorithm>
#include <thread>

#include "core/limits.h"
#include "weightcast/options.h"

namespace weightcast {

inline std::size_t within_buffers(std::size_t count, const TransferOptions& options) {
  return options.buffers == 0 ? count : std::min<std::size_t>(count, options.buffers);
}

// Few enough not to crowd the training job next door.
inline std::size_t disk_workers(const TransferOptions& options) {
  return within_buffers(std::clamp(std::thread::hardware_concurrency(), 2U, 8U), options);
}

// Enough to fill the link of a gather's root when some of its suppliers are slow.
inline std::size_t suppliers_at_once(const TransferOptions& options) {
  return within_buffers(8, options);
}

// Of one link: one for each card.
inline std::size_t streams_at_first(std::size_t cards, const TransferOptions& options) {
  return within_buffers(std::clamp<std::size_t>(cards, 1, limits::kStreams), options);
}

// Each is pinned memory, as much GPU memory, and a worker.
inline std::size_t nccl_slots(const TransferOptions& options) {
  return within_buffers(16, options);
}

}  // namespace weightcast
