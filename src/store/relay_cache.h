#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/batch.h"

namespace weightcast {

// Coded chunks as they came, kept until every link that wants them has sent them on. One that
// is not here is read from the sink instead, so losing one costs only time. Thread-safe.
class RelayCache {
 public:
  struct Coded {
    Encoding encoding = Encoding::compressed;
    std::vector<char> payload;
  };
  using Bytes = std::shared_ptr<const Coded>;

  // Past `most_bytes`, the oldest go: those that a slow receiver, or a dead one, has left behind.
  explicit RelayCache(std::size_t most_bytes) : most_bytes_(most_bytes) {}

  // A member that nobody takes from keeps nothing.
  void set_wanted(bool wanted) { wanted_ = wanted; }

  // The chunk starts with one claim, which lasts until it has been offered to the links. A delta
  // stays for as long as there is room, since this member may be unable to make it again.
  void keep(ChunkId chunk, Encoding encoding, std::span<const char> bytes);
  // These ignore chunks that are not here.
  void claim(const ChunkList& chunks);
  void release(const ChunkList& chunks);
  // Releases one claim. Null if the chunk is not here.
  Bytes take(ChunkId chunk);

  [[nodiscard]] bool has_any(const ChunkList& chunks) const;

 private:
  struct Kept {
    ChunkId chunk = 0;
    Bytes bytes;
    std::size_t claims = 1;
  };

  Bytes release_one(ChunkId chunk);
  void erase(std::list<Kept>::iterator kept);

  const std::size_t most_bytes_;
  std::atomic<bool> wanted_ = false;
  mutable std::mutex mutex_;
  std::list<Kept> oldest_first_;
  std::unordered_map<ChunkId, std::list<Kept>::iterator> by_chunk_;
  std::size_t bytes_ = 0;
};

}  // namespace weightcast
