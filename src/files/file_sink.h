#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/io_watchdog.h"
#include "core/batch.h"
#include "files/cursor.h"
#include "files/destination.h"
#include "files/digest_table.h"
#include "files/survey.h"

namespace weightcast {

// Builds a manifest's files in a staging area, from chunks that arrive and from bytes that are
// already on the disk. Nothing is written or counted as held before it has matched its digest.
//
// Thread-safe, given a Cursor for each thread. Its calls block, and throw Failure (destination).
// In a dry run it checks what is there and writes nothing.
class FileSink {
 public:
  // Takes the survey. `layout` and `digests` must outlive this.
  FileSink(std::shared_ptr<Destination> destination, Policy policy, const Layout& layout,
           DigestTable& digests, IoWatchdog& watchdog);

  [[nodiscard]] Destination& destination() const { return *destination_; }
  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] const Manifest& manifest() const { return layout_.manifest(); }
  [[nodiscard]] const Finding& finding(EntryId entry) const { return survey_.findings[entry]; }

  // Whether the disk has bytes that may be this chunk.
  [[nodiscard]] bool has_candidate(ChunkId chunk) const;
  // Checks those bytes against the digest, which must be known. True if that has made the chunk
  // held.
  bool adopt(ChunkId chunk, Cursor& cursor);
  // The files on the disk that have this entry's name and size.
  [[nodiscard]] std::vector<File> whole_candidates(EntryId entry) const;

  enum class Arrival : std::uint8_t { stored, duplicate, damaged };
  Arrival accept(const ChunkHeader& header, std::span<const char> payload, Cursor& cursor);
  // For bytes that the caller has verified. False if the chunk was held already.
  bool store(ChunkId chunk, std::span<const char> bytes, Cursor& cursor);

  // Publishing begins. From now on others can change our files, so every read is checked.
  void expose() { exposed_ = true; }
  [[nodiscard]] bool is_exposed() const { return exposed_; }
  // Whether the chunk is in a file of our own making.
  [[nodiscard]] bool is_staged(ChunkId chunk) const { return homes_[chunk] == Home::staged; }
  // The file that has the staged chunks of this entry, for as long as the cursor is not used again.
  const File& staged_file(EntryId entry, Cursor& cursor) const;
  // The chunk must be held. This works before, during and after publishing.
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;
  // The same, always checked. Empty if the copy has changed or cannot be read.
  std::optional<Content> read_if_intact(ChunkId chunk, std::span<char> buffer,
                                        Cursor& cursor) const;

  // Whether what the destination has under this name is right, and will be left as it is. Final
  // once all the entry's chunks are held.
  [[nodiscard]] bool keeps(EntryId entry) const;
  // Reads a kept entry again, for when it has been touched since it was checked.
  [[nodiscard]] bool still_matches(EntryId entry, IoWatchdog& watchdog) const;
  // Once all its chunks are held: makes a file or a link in the staging area whole, mode and time
  // included.
  void finish(EntryId entry, Cursor& cursor, IoWatchdog& watchdog);
  // After every finish(): waits until all of it is on the disk.
  void flush(IoWatchdog& watchdog) const;

  [[nodiscard]] std::uint64_t chunks_damaged() const { return damaged_; }
  [[noreturn]] void fail_disturbed(EntryId entry) const;

 private:
  enum class Home : std::uint8_t { none, claimed, existing, staged };

  std::optional<Content> read_existing(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;
  std::optional<Content> matching(const File& file, ChunkId chunk, std::span<char> buffer) const;
  [[nodiscard]] File open_staged(EntryId entry) const;
  const File& open_to_write(EntryId entry, Cursor& cursor);
  [[nodiscard]] bool writes() const {
    return !policy_.dry_run && !skips_writing(policy_.bench_mode);
  }
  bool claim(ChunkId chunk, Home home);
  void write(ChunkId chunk, std::span<const char> bytes, Cursor& cursor);

  std::shared_ptr<Destination> destination_;
  Policy policy_;
  const Layout& layout_;
  DigestTable& digests_;
  Survey survey_;
  bool sync_each_file_;
  std::vector<std::atomic<Home>> homes_;    // by chunk
  std::vector<std::atomic<bool>> created_;  // by entry
  std::atomic<std::uint64_t> damaged_ = 0;
  std::atomic<bool> exposed_ = false;
  std::array<std::mutex, 16> creating_;  // shared among the entries
};

}  // namespace weightcast
