#pragma once

#include <atomic>

#include "base/pacer.h"
#include "store/own_files.h"
#include "store/relay_cache.h"

namespace weightcast {

// Chunks that have come in, by what became of them.
struct Delivery {
  ChunkList stored;
  ChunkList found;  // on this member already, as their digests have now shown
  ChunkList damaged;
  ChunkList unapplied;  // deltas against another base than this member's. Their digests are known
  ChunkList spooled;    // those of them that it can pass on
};

// A member's chunks during one transfer, with one way in, accept(), and one way out, load(),
// which locate() shortens for a relay. It is all that the loop shares with other threads.
// Thread-safe. Jobs hold it by shared pointer.
class ChunkStore {
 public:
  // `source` and `lost` are those of OwnFiles. `base` may be null.
  ChunkStore(Layout chunks, std::shared_ptr<ChunkSource> source, const std::vector<EntryId>& lost,
             TransferOptions given, std::shared_ptr<const Base> base = nullptr,
             std::size_t relay_cache_bytes = kRelayCacheBytes)
      : options(std::move(given)),
        layout(std::move(chunks)),
        digests(layout.chunk_count()),
        own(std::move(source), lost, layout, digests, options.bench_mode),
        relay_cache(relay_cache_bytes),
        sending(options.limit_rate),
        receiving(options.limit_rate),
        base_(base ? std::make_shared<BaseIndex>(std::move(base)) : nullptr),
        arrivals_(layout.chunk_count()) {}

  [[nodiscard]] bool owns(ChunkId chunk) const { return own.has(layout.extent(chunk).entry); }
  [[nodiscard]] bool has_base() const { return base_ != nullptr; }
  // Throws Failure (protocol) before open_sink().
  [[nodiscard]] ChunkSink& sink() const;

  // The rest block, and throw Failure.

  // Once, on a member that writes. This fills in `orders.own`.
  void open_sink(SinkFactory& store, SinkFactory::Orders orders, IoWatchdog& watchdog);

  struct Incoming {
    ChunkHeader header;
    std::span<const char> payload;
    bool hashed_here = false;  // this process took the header's digest of these very bytes
    std::optional<std::size_t> candidate;  // of the sink's, from which they were read
    std::span<const char> compressed;      // how they came, if the caller has already decoded that
  };
  // Decodes a chunk, verifies it, writes it, and enters it in `delivery` unless it was held
  // already. False if it is not the chunk that it is said to be.
  bool accept(const Incoming& chunk, Cursor& cursor, Delivery& delivery);
  // The same for one that has travelled, which may be damaged. Returns what it counts as.
  ByteCount receive(const ChunkHeader& header, std::span<const char> payload, Cursor& cursor,
                    Delivery& delivery);
  // The same for all that another member has sent together.
  Delivery accept(const Batch& batch, Cursor& cursor, IoWatchdog& watchdog);
  // Gets a chunk into the sink without the network. False if that cannot be done. Unless it is an
  // own chunk, its digest must be known.
  bool take_locally(ChunkId chunk, Cursor& cursor, Delivery& delivery);

  // Puts a held chunk at the start of `buffer`, encoded for sending. For Part::delta it may also be
  // a spooled one, and `buffer` must have the size of a batch.
  ChunkHeader load(ChunkId chunk, Coding coding, std::span<char> buffer, Cursor& cursor,
                   Part part = Part::bytes);
  // Whether another member has sent it to us uncompressed.
  [[nodiscard]] bool came_plain(ChunkId chunk) const {
    return arrivals_[chunk].form == Arrival::Form::plain;
  }
  // False if load() is sure to give the same for Part::delta as for Part::bytes.
  [[nodiscard]] bool may_give_delta(ChunkId chunk) const;
  // `payload` starts with the chunk's.
  [[nodiscard]] ByteCount traffic_of(const ChunkHeader& header,
                                     std::span<const char> payload) const;
  [[nodiscard]] ByteCount traffic_of(const Batch& batch) const;
  // In a dry run: what it would count as.
  [[nodiscard]] ByteCount estimate(ChunkId chunk) const;
  // Where other members' chunks lie back to back in one file that only we can reach, if they do.
  // Those bytes were verified when they were written, and need not pass through this process again.
  struct FileRange {
    std::vector<ChunkHeader> headers;
    int file = -1;  // the cursor's
    std::uint64_t offset = 0;
  };
  std::optional<FileRange> locate(const ChunkList& chunks, Cursor& cursor) const;

  // Makes sure that the digest of an own chunk is known.
  void hash(ChunkId chunk, Cursor& cursor) const;

  const TransferOptions options;
  const Layout layout;
  DigestTable digests;
  const OwnFiles own;
  RelayCache relay_cache;
  Pacer sending;
  Pacer receiving;
  ByteCounter sent;
  ByteCounter received;
  ByteCounter fetched;  // from outside the group
  std::atomic<std::uint64_t> chunks_damaged = 0;
  std::atomic<bool> takes_batches = false;    // the ChunkScheduler knows what it lacks
  std::atomic<bool> must_copy = false;        // sendfile() has failed on our files
  std::atomic<bool> origin_has_base = false;  // it has given a delta that fits ours
  bool saturated = false;  // some link's threads, in this heartbeat. Touched only on the loop

 private:
  static constexpr std::size_t kRelayCacheBytes = 64 << 20;

  // How a chunk has come. A member that sent it whole has found no delta, so we look for none.
  struct Arrival {
    enum class Form : std::uint8_t { other, plain, compressed };
    std::atomic<Form> form = Form::other;
    std::atomic<bool> held = false;
    std::atomic<bool> spooled = false;
  };
  class HeldFile;

  [[nodiscard]] const std::string& path_of(ChunkId chunk) const {
    return layout.manifest()[layout.extent(chunk).entry].path;
  }
  [[nodiscard]] bool is_sparse(ChunkId chunk) const {
    return layout.manifest()[layout.extent(chunk).entry].sparse();
  }
  [[nodiscard]] Incoming as_incoming(ChunkId chunk, const Content& content) const;

  bool set_aside(const Incoming& delta, bool fits, Delivery& delivery);
  Content read_held(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;

  const std::shared_ptr<BaseIndex> base_;
  std::vector<Arrival> arrivals_;  // by chunk
  mutable std::mutex estimating_;
  std::vector<std::optional<ByteCount>> estimates_;  // by chunk, once there is one
  std::unique_ptr<ChunkSink> sink_;
  std::atomic<bool> has_sink_ = false;
};

}  // namespace weightcast
