#include "store/relay_cache.h"

#include <algorithm>

namespace weightcast {
namespace {

// What the bookkeeping of one entry takes, which counts where chunks are tiny.
constexpr std::size_t kBytesPerEntry = 192;

}  // namespace

void RelayCache::keep(ChunkId chunk, Encoding encoding, std::span<const char> bytes) {
  if (!wanted_ && encoding != Encoding::delta) return;
  Kept kept{chunk, std::make_shared<const Coded>(Coded{encoding, {bytes.begin(), bytes.end()}})};
  const std::scoped_lock lock(mutex_);
  if (by_chunk_.contains(chunk)) return;
  by_chunk_[chunk] = oldest_first_.insert(oldest_first_.end(), std::move(kept));
  bytes_ += bytes.size() + kBytesPerEntry;
  while (bytes_ > most_bytes_) erase(oldest_first_.begin());
}

void RelayCache::claim(const ChunkList& chunks) {
  const std::scoped_lock lock(mutex_);
  for (const ChunkId chunk : chunks) {
    if (const auto found = by_chunk_.find(chunk); found != by_chunk_.end()) ++found->second->claims;
  }
}

void RelayCache::release(const ChunkList& chunks) {
  const std::scoped_lock lock(mutex_);
  for (const ChunkId chunk : chunks) release_one(chunk);
}

RelayCache::Bytes RelayCache::take(ChunkId chunk) {
  const std::scoped_lock lock(mutex_);
  return release_one(chunk);
}

bool RelayCache::has_any(const ChunkList& chunks) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(chunks, [&](ChunkId chunk) { return by_chunk_.contains(chunk); });
}

RelayCache::Bytes RelayCache::release_one(ChunkId chunk) {
  const auto found = by_chunk_.find(chunk);
  if (found == by_chunk_.end()) return nullptr;
  Bytes bytes = found->second->bytes;
  if (bytes->encoding != Encoding::delta && --found->second->claims == 0) erase(found->second);
  return bytes;
}

void RelayCache::erase(std::list<Kept>::iterator kept) {
  bytes_ -= kept->bytes->payload.size() + kBytesPerEntry;
  by_chunk_.erase(kept->chunk);
  oldest_first_.erase(kept);
}

}  // namespace weightcast
