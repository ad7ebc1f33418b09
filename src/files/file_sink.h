#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "files/destination.h"
#include "files/direct_writer.h"
#include "files/open_files.h"
#include "files/spool.h"
#include "files/survey.h"
#include "store/digest_table.h"

namespace weightcast {

// Builds a manifest's files in a staging area. Its calls throw Failure (destination). In a dry run
// it writes nothing.
class FileSink final : public ChunkSink {
 public:
  // Takes the survey. `layout` and `digests` must outlive this. Large files go through `direct`,
  // unless that is null.
  FileSink(std::shared_ptr<Destination> destination, std::shared_ptr<DirectWriter> direct,
           Policy policy, const Layout& layout, const DigestTable& digests, IoWatchdog& watchdog);

  [[nodiscard]] bool has_in_place(EntryId entry) const override {
    return policy_.in_place.contains(entry);
  }
  [[nodiscard]] std::size_t candidates(ChunkId chunk) const override;
  [[nodiscard]] bool has_only_base(ChunkId chunk) const override;
  std::optional<Content> read_candidate(ChunkId chunk, std::size_t candidate,
                                        std::span<char> buffer, Cursor& cursor) const override;
  [[nodiscard]] std::vector<WholeCandidate> whole_candidates(EntryId entry) const override;
  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t> candidate,
             Cursor& cursor) override;
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const override;
  std::optional<Content> read_copy(ChunkId chunk, std::span<char> buffer,
                                   Cursor& cursor) const override;
  std::optional<int> private_file(ChunkId chunk, Cursor& cursor) const override;
  bool spool(ChunkId chunk, std::span<const char> delta) override {
    return spool_.put(chunk, delta);
  }
  std::span<char> read_spooled(ChunkId chunk, std::span<char> buffer) const override {
    return spool_.get(chunk, buffer);
  }
  void finish(EntryId entry, Cursor& cursor, IoWatchdog& watchdog) override;
  msg::Published publish(std::size_t most_change_bytes, IoWatchdog& watchdog) override;

  // The rest is for publish_files().
  [[nodiscard]] Destination& destination() const { return *destination_; }
  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] const Manifest& manifest() const { return layout_.manifest(); }
  [[nodiscard]] const Finding& finding(EntryId entry) const { return survey_.findings[entry]; }
  // Whether what the destination has under this name is right, and will be left as it is. Final
  // once all the entry's chunks are held.
  [[nodiscard]] bool keeps(EntryId entry) const;
  // Reads a kept entry again, for when it has been touched since it was checked.
  [[nodiscard]] bool still_matches(EntryId entry, IoWatchdog& watchdog) const;
  // After every finish(): waits until all of it is on the disk.
  void flush(IoWatchdog& watchdog) const;

  [[noreturn]] void fail_disturbed(EntryId entry) const;

 private:
  enum class Home : std::uint8_t { none, claimed, existing, staged };

  // The candidates, in order. The donors follow.
  enum Candidate : std::uint8_t { kSameSize, kLeftOver, kOtherSize, kFirstDonor };

  [[nodiscard]] bool is_staged(ChunkId chunk) const { return homes_[chunk] == Home::staged; }
  // Empty if the file that `open` gives cannot be read.
  std::optional<Content> read_from(const auto& open, ChunkId chunk, std::span<char> buffer) const;
  [[nodiscard]] std::optional<Content> if_intact(ChunkId chunk,
                                                 std::optional<Content> content) const;
  std::optional<Content> read_existing(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;
  std::optional<Content> read_staged(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const;
  const File& staged_file(EntryId entry, Cursor& cursor) const;
  [[nodiscard]] File open_staged(EntryId entry) const;
  const File& open_to_write(EntryId entry, Cursor& cursor);
  [[nodiscard]] bool writes() const {
    return !policy_.dry_run && !skips_writing(policy_.bench_mode);
  }
  [[nodiscard]] bool suits_direct_io(EntryId entry) const;
  [[nodiscard]] bool is_direct(const Extent& extent) const;
  void stage(ChunkId chunk, std::span<const char> bytes, Cursor& cursor);

  std::shared_ptr<Destination> destination_;
  std::shared_ptr<DirectWriter> direct_;
  Policy policy_;
  const Layout& layout_;
  const DigestTable& digests_;
  Survey survey_;
  bool sync_each_file_;
  Spool spool_;
  std::vector<std::atomic<Home>> homes_;      // by chunk
  std::vector<std::atomic<bool>> created_;    // by entry
  std::vector<std::atomic<bool>> is_direct_;  // by entry, from its creation on
  std::atomic<bool> exposed_ = false;    // publishing has begun, so others can change our files
  std::array<std::mutex, 16> creating_;  // shared among the entries
};

}  // namespace weightcast
