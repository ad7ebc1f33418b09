#pragma once

#include <map>

#include "store/digest_table.h"
#include "store/store.h"

namespace weightcast {

// The digest of each chunk of one file of a listing.
std::vector<Digest> hash_file(const ChunkSource& source, EntryId listed, std::uint32_t chunk_bytes,
                              Cursor& cursor, IoWatchdog& watchdog);

// The part of a manifest that a member has in its own source. For these chunks it is the authority:
// its first reading sets the digest, and every later one must agree. Thread-safe.
class OwnFiles {
 public:
  // `source` is null for a member that has none. `lost` names the places in its listing that are
  // not part of the manifest. `layout` and `digests` must outlive this.
  OwnFiles(std::shared_ptr<ChunkSource> source, const std::vector<EntryId>& lost,
           const Layout& layout, DigestTable& digests, BenchMode bench_mode = BenchMode::none);

  [[nodiscard]] bool has(EntryId entry) const {
    return !listed_.empty() && listed_[entry] != kNone;
  }
  [[nodiscard]] ChunkList chunks() const;

  // Takes over what hash_file() found, by place in the listing.
  void preload(const std::map<EntryId, std::vector<Digest>>& hashed) const;

  // Reads into `buffer`, and hashes those very bytes. Throws Failure (source or source_changed).
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;
  // Throws Failure (source_changed) unless the digests taken so far describe one version.
  void seal(IoWatchdog& watchdog) const { source_->seal(watchdog); }

 private:
  static constexpr EntryId kNone = UINT32_MAX;

  std::shared_ptr<ChunkSource> source_;
  const Layout& layout_;
  DigestTable& digests_;
  bool is_synthetic_;
  std::vector<EntryId> listed_;  // by entry, its place in the listing
};

}  // namespace weightcast
