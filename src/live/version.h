// One version of the weights in memory, and the engine's ways to read and to write one.
#pragma once

#include "live/block.h"
#include "live/tensor_table.h"
#include "store/store.h"

namespace weightcast {

// A subscriber's one copy of its tensors, which serves all versions that have the same table.
struct Image {
  TensorSelection::Offsets offsets;
  std::shared_ptr<Memory> memory;  // only whoever puts versions in place may touch this
};

// Immutable once it is complete, so any thread may read it.
struct Version {
  VersionInfo info;
  std::shared_ptr<const TensorTable> table;
  std::vector<std::shared_ptr<Revision>> chunks;  // by the table's layout. Null if not selected
  // Neither is there at the publisher.
  std::shared_ptr<Image> image;
  std::vector<Digest> digests;  // by chunk

  [[nodiscard]] bool has(EntryId entry) const { return !image || image->offsets.by_entry[entry]; }
  void read(EntryId entry, std::uint64_t offset, std::span<char> out) const;
  // Each of an item's type, shape and bytes. It needs `digests`.
  [[nodiscard]] std::vector<Digest> item_digests() const;
};
using VersionPtr = std::shared_ptr<const Version>;

std::shared_ptr<ChunkSource> as_source(VersionPtr version);
std::shared_ptr<const Base> as_base(VersionPtr version);

// A copy of one that lies in `bytes`, as `selection` places it. It blocks.
VersionPtr copy_version(VersionInfo info, std::shared_ptr<const TensorTable> table,
                        const TensorSelection& selection,
                        const std::shared_ptr<Allocator>& allocator, std::span<const char> bytes);

// Receives a version beside an earlier one, whose memory it shares and leaves as it is.
class VersionReceiver final : public SinkFactory {
 public:
  // `earlier` may be null. Unless there are `deltas`, its chunks are taken where they are the same.
  VersionReceiver(VersionInfo info, std::shared_ptr<const TensorTable> table,
                  TensorSelection selection, std::shared_ptr<Allocator> allocator,
                  VersionPtr earlier, bool deltas);

  std::unique_ptr<ChunkSink> open_sink(const Orders& orders, const Layout& layout,
                                       const DigestTable& digests, IoWatchdog& watchdog) override;
  // Once the sink has every chunk.
  [[nodiscard]] VersionPtr version() const { return version_; }

 private:
  std::shared_ptr<Version> version_;
  TensorSelection selection_;
  std::shared_ptr<Allocator> allocator_;
  VersionPtr earlier_;
  bool deltas_;
};

}  // namespace weightcast
