#pragma once

#include <atomic>
#include <memory>

#include "core/batch.h"
#include "files/digest_table.h"
#include "files/file_sink.h"
#include "files/file_source.h"
#include "transport/pacer.h"
#include "transport/transports.h"

namespace weightcast {

// All of one transfer that the loop shares with other threads: the chunks, wherever this member
// has them. Thread-safe. Jobs hold it by shared pointer.
class ChunkStore {
 public:
  ChunkStore(Layout chunks, std::shared_ptr<Source> source, const std::vector<EntryId>& lost,
             TransferOptions given, std::shared_ptr<Transports> ways)
      : options(std::move(given)),
        transports(std::move(ways)),
        layout(std::move(chunks)),
        digests(layout.chunk_count()),
        own(std::move(source), lost, layout, digests, options.bench_mode),
        sending(options.limit_rate),
        receiving(options.limit_rate) {}

  // Once, on a member that writes. Blocks for the survey.
  void open_destination(std::shared_ptr<Destination> destination, Policy policy,
                        IoWatchdog& watchdog);
  // Throws Failure (protocol) before then.
  [[nodiscard]] FileSink& sink() const;

  [[nodiscard]] std::uint64_t chunks_damaged() const {
    return has_assembler_ ? sink_->chunks_damaged() : 0;
  }
  [[nodiscard]] bool owns(ChunkId chunk) const { return own.has(layout.extent(chunk).entry); }

  // The rest block, and throw Failure.

  // Puts a held chunk at the start of `buffer`, encoded for sending.
  ChunkHeader load(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;
  // Where other members' chunks lie back to back in one file that only we can reach, if they do.
  // Those bytes were verified when they were written, and need not pass through this process again.
  struct StagedRun {
    std::vector<ChunkHeader> headers;
    int file = -1;  // the cursor's
    std::uint64_t offset = 0;
  };
  std::optional<StagedRun> find_staged(const ChunkList& chunks, Cursor& cursor) const;
  // Makes sure that the digest of an own chunk is known.
  void hash(ChunkId chunk, Cursor& cursor) const;

  enum class Origin : std::uint8_t { nowhere, found, own };
  // Gets a chunk into the destination without the network, if that can be done. Unless it is an own
  // chunk, its digest must be known.
  Origin take_locally(ChunkId chunk, Cursor& cursor) const;

  const TransferOptions options;
  const std::shared_ptr<Transports> transports;
  const Layout layout;
  DigestTable digests;
  const FileSource own;
  Pacer sending;
  Pacer receiving;
  std::atomic<std::uint64_t> bytes_sent = 0;
  std::atomic<std::uint64_t> bytes_received = 0;
  std::atomic<std::uint64_t> bytes_fetched = 0;  // from outside the group
  std::atomic<bool> takes_batches = false;       // the ChunkScheduler knows what it lacks
  std::atomic<bool> must_copy = false;           // sendfile() has failed on our files
  bool saturated = false;  // some link's threads, in this heartbeat. Touched only on the loop

 private:
  Content read_own(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;

  std::unique_ptr<FileSink> sink_;
  std::atomic<bool> has_assembler_ = false;
};

}  // namespace weightcast
