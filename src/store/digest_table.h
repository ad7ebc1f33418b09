#pragma once

#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "core/layout.h"

namespace weightcast {

// Each chunk's digest, written once. It fills up during the transfer, so that nothing has to wait
// for hashing. Thread-safe.
class DigestTable {
 public:
  explicit DigestTable(std::size_t chunks) : digests_(chunks), known_(chunks) {}

  // False if the chunk already has another digest.
  [[nodiscard]] bool record(ChunkId chunk, const Digest& digest) {
    const std::scoped_lock lock(mutex_);
    if (!known_.insert(chunk)) return digests_[chunk] == digest;
    digests_[chunk] = digest;
    fresh_.push_back(chunk);
    return true;
  }

  [[nodiscard]] std::optional<Digest> find(ChunkId chunk) const {
    const std::scoped_lock lock(mutex_);
    return known_.contains(chunk) ? std::optional(digests_[chunk]) : std::nullopt;
  }

  // Of all digests, which must be known.
  [[nodiscard]] Digest fingerprint() const {
    const std::scoped_lock lock(mutex_);
    return std::accumulate(digests_.begin(), digests_.end(), Digest{}, chain);
  }

  // True for one caller when there are fresh digests, who must see to it that they are taken.
  [[nodiscard]] bool claim_notice() {
    const std::scoped_lock lock(mutex_);
    return !fresh_.empty() && !std::exchange(notice_claimed_, true);
  }

  // The chunks that were recorded since the last call.
  ChunkList take_fresh() {
    const std::scoped_lock lock(mutex_);
    notice_claimed_ = false;
    return std::exchange(fresh_, {});
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Digest> digests_;
  IndexSet known_;
  ChunkList fresh_;
  bool notice_claimed_ = false;
};

}  // namespace weightcast
