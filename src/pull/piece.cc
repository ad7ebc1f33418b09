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

  // False if its chunk has to come another way.
  bool apply(ChunkId chunk, const ReadChunk& read) {
    const auto using_disk = wait_.watchdog.use_disk();
    wait_.watchdog.step();
    const ChunkHeader header{chunk, Encoding::delta, static_cast<std::uint32_t>(read.delta.size()),
                             read.digest};
    store_.fetched += store_.receive(header, read.delta, cursor_, result_);
    const bool applied =
        std::exchange(result_.damaged, {}).size() + std::exchange(result_.unapplied, {}).size() ==
        0;
    if (applied) store_.origin_has_base = true;
    count(chunk);
    return applied;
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
  if (!reader) {
    reader = origin->open();
    if (deltas) reader->allow_deltas(*deltas);
  }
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
    // A delta says as much as a digest does, once the origin is known to have our base.
    const bool trusts_deltas = source.deltas && store.origin_has_base;
    const bool may_reuse = std::ranges::any_of(chunks, [&](ChunkId chunk) {
      return store.sink().candidates(chunk) > 0 &&
             !(trusts_deltas && store.sink().has_only_base(chunk));
    });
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
    ChunkList unapplied;
    const auto take = [&](ChunkId chunk, const ReadChunk& read) {
      wait.check();
      writer.record(*source.origin, chunk, read.digest);
      if (read.delta.empty()) {
        store.fetched += read.traffic();
        // A correct file is never rewritten, even if it took a download to know.
        if (has_digests || !writer.reuse(chunk)) writer.write(chunk, read);
      } else if (!writer.apply(chunk, read) && !writer.reuse(chunk)) {
        unapplied.push_back(chunk);
      }
      ++fetched;
      // The wait for our own rate limit is no stall of the origin's.
      last_progress = store.receiving.book(read.traffic().wire + read.delta.size(), Clock::now());
      wait.sleep_until(last_progress);
    };
    source.read(store.layout, wanted, source.deltas ? Part::delta : Part::bytes, wait, take);
    source.read(store.layout, std::exchange(unapplied, {}), Part::bytes, wait, take);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  writer.finish();
}

void fetch_estimates(OriginHandle source, ChunkStore& store, const WaitLimits& wait) try {
  constexpr std::size_t kChunksPerRead = 4096;
  const std::function<void(Delivery)> ignore = [](const Delivery&) {};
  PieceWriter writer(store, wait, ignore);
  ChunkList all;
  append_run(all, {0, store.layout.chunk_count()});
  for (const ChunkList& chunks : in_pages(all, kChunksPerRead)) {
    source.read(store.layout, chunks, Part::delta, wait, [&](ChunkId chunk, const ReadChunk& read) {
      writer.record(*source.origin, chunk, read.digest);
      if (!read.delta.empty()) writer.apply(chunk, read);
    });
  }
} catch (const Failure& failure) {
  if (failure.error().code == ErrorCode::cancelled) throw;
}

}  // namespace weightcast
