// An origin gives no digests for chunks, so a pull writes down those that it has taken. With them
// the next run can verify what is on the disk. A lost receipt costs a download, and never
// correctness, so nothing here fails.
//
// Format version 1: in the user's cache, weightcast/receipts-v1/ORIGIN/ holds files of 40-byte
// records. Each is a chunk's key, its digest, and a hash of both, as little-endian 64-bit words.
//   part-ID   grows during a pull. ID stands for the host and the destination
//   whole-ID  is of a pull that passed every check. ID stands for its chunks, so the members that
//             share a home write one file
#pragma once

#include <mutex>

#include "base/io_watchdog.h"
#include "core/catalog.h"
#include "core/layout.h"
#include "store/digest_table.h"

namespace weightcast {

// Thread-safe. Its calls block.
class Receipts {
 public:
  // `layout` and `pins` must outlive this.
  Receipts(const std::string& origin, const std::string& destination, const Layout& layout,
           const std::vector<Pin>& pins);

  // Tells of the digests that are on record for `chunks`, each once, and whether from a whole pull.
  void recall(const ChunkList& chunks, IoWatchdog& watchdog,
              const std::function<void(ChunkId, const Digest&, bool whole)>& take);
  void note(const ChunkList& chunks, const DigestTable& digests);
  // Every digest is known, and has passed.
  void complete(const DigestTable& digests);
  // They may be what led the pull astray.
  void discard();

 private:
  // Of the object's version and the chunk's place in it. Empty if the origin has no versions.
  [[nodiscard]] std::optional<Digest> key_of(ChunkId chunk) const;
  [[nodiscard]] std::string records_of(const ChunkList& chunks, const DigestTable& digests) const;
  // Newest first.
  [[nodiscard]] std::vector<std::string> files_named(std::string_view prefix) const;
  bool append(const std::string& path, std::string_view records) const;

  const Layout& layout_;
  const std::vector<Pin>& pins_;
  std::string folder_;  // empty if there is no home
  std::string part_;
  std::mutex mutex_;
  bool closed_ = false;
};

}  // namespace weightcast
