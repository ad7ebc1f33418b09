#include "pull/piece.h"

#include <algorithm>

#include "origin/replicas.h"

namespace weightcast {
namespace {

// Keeps a request within what an agent accepts, even with the longest paths.
constexpr std::size_t kStretchesPerRead = 128;

// Puts chunks into the destination, and reports them a batch at a time.
class PieceWriter {
 public:
  PieceWriter(ChunkStore& store, const WaitLimits& wait,
              const std::function<void(Delivery)>& deliver)
      : store_(store), wait_(wait), deliver_(deliver) {}

  void record(const Origin& origin, ChunkId chunk, const Digest& digest) const {
    if (!store_.digests.record(chunk, digest))
      fail_other_content(origin, store_.layout.manifest()[store_.layout.extent(chunk).entry].path);
  }

  // Its digest must be known.
  bool reuse(ChunkId chunk) {
    const auto using_disk = wait_.watchdog.use_disk();
    wait_.watchdog.step();
    return store_.take_locally(chunk, cursor_, result_) && count(chunk);
  }

  void write(ChunkId chunk, const ReadChunk& read) {
    const auto using_disk = wait_.watchdog.use_disk();
    wait_.watchdog.step();
    store_.accept({.header = {.chunk = chunk, .digest = read.digest},
                   .payload = read.bytes,
                   .hashed_here = true,
                   .compressed = read.compressed},
                  cursor_, result_);
    count(chunk);
  }

  // The last file is closed first, since one that is open for writing cannot be executed.
  void finish() {
    cursor_ = {};
    flush();
  }

 private:
  bool count(ChunkId chunk) {
    unreported_ += store_.layout.extent(chunk).length;
    if (unreported_ >= store_.layout.granularity().batch_bytes) flush();
    return true;
  }

  void flush() {
    if (std::exchange(unreported_, 0) > 0) deliver_(std::exchange(result_, {}));
  }

  ChunkStore& store_;
  const WaitLimits& wait_;
  const std::function<void(Delivery)>& deliver_;
  Cursor cursor_;
  Delivery result_;
  std::uint64_t unreported_ = 0;
};

}  // namespace

void OriginHandle::read(const Layout& layout, const ChunkList& chunks, Part part,
                        const WaitLimits& wait,
                        const std::function<void(ChunkId, const ReadChunk&)>& take) {
  const Meter::During waiting(Meter::Phase::parent);
  if (!reader) reader = origin->open();
  auto next = chunks.begin();
  const TakeChunk take_next = [&](const ReadChunk& chunk) { take(*next++, chunk); };
  std::vector<Stretch> stretches;
  const auto read_stretches = [&] {
    if (!stretches.empty()) reader->read(std::exchange(stretches, {}), part, take_next, wait);
  };
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const Extent extent = layout.extent(chunks[i]);
    const Pin& pin = (*pins)[extent.entry];
    if (pin.access == Pin::Access::literal) {
      read_stretches();
      const std::string bytes = pin.version.substr(extent.offset, extent.length);
      take_next({bytes, digest_of(bytes)});
      continue;
    }
    if (i == 0 || chunks[i] != chunks[i - 1] + 1 || extent.offset == 0) {
      if (stretches.size() == kStretchesPerRead) read_stretches();
      stretches.push_back({.pin = pin, .offset = pin.base + extent.offset});
    }
    stretches.back().lengths.push_back(extent.length);
  }
  read_stretches();
}

void Piece::fetch(ChunkStore& store, const WaitLimits& wait,
                  const std::function<void(Delivery)>& deliver) {
  PieceWriter writer(store, wait, deliver);
  try {
    ChunkList wanted = chunks;
    const bool may_reuse = std::ranges::any_of(
        chunks, [&](ChunkId chunk) { return store.sink().candidates(chunk) > 0; });
    const bool has_digests = reference || (may_reuse && source.origin->gives_digests());
    if (has_digests) {
      OriginHandle& handle = reference ? *reference : source;
      reference_failed = reference.has_value();
      handle.read(store.layout, chunks, Part::digest, wait,
                  [&](ChunkId chunk, const ReadChunk& read) {
                    writer.record(*handle.origin, chunk, read.digest);
                  });
      reference_failed = false;
      std::erase_if(wanted, [&](ChunkId chunk) { return writer.reuse(chunk); });
    }
    source.read(store.layout, wanted, Part::bytes, wait, [&](ChunkId chunk, const ReadChunk& read) {
      wait.check();
      store.fetched += read.traffic();
      writer.record(*source.origin, chunk, read.digest);
      // A correct file is never rewritten, even if it took a download to know.
      if (has_digests || !writer.reuse(chunk)) writer.write(chunk, read);
      ++fetched;
      wait.sleep_until(store.receiving.book(read.traffic().wire, Clock::now()));
      last_progress = Clock::now();
    });
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  writer.finish();
}

}  // namespace weightcast
