#pragma once

#include <list>

#include "files/destination.h"
#include "files/direct_writer.h"
#include "files/file_source.h"
#include "files/folder_base.h"
#include "files/folder_lock.h"
#include "files/link.h"

namespace weightcast {

// A member's source and destination as folders on its disks.
class FileStore final : public Store {
 public:
  struct Setup {
    Transfer transfer;
    Rank rank = 0;
    bool alone = false;  // the group has one member
    Seconds timeout{};   // for another job or member that shares the destination
    // In a pull: where those of its sources lie that this member's file systems show, and the
    // folder that stands for the destination that the user gave.
    std::function<std::vector<FileIdentity>()> locate_origins;
    std::function<std::string(const std::string&)> folder_in;
    bool uses_deltas = true;
    std::shared_ptr<ChunkSource> made_source;  // in place of files at the transfer's source
  };

  explicit FileStore(Setup setup) : setup_(std::move(setup)) {}

  void describe(msg::Begin& begin, bool offers) override;
  [[nodiscard]] std::shared_ptr<const Base> base() const override { return base_; }
  Listing list(IoWatchdog& watchdog, const Warn& warn) override;
  msg::Marked mark(const msg::Mark& order, std::uint64_t job, IoWatchdog& watchdog,
                   const Warn& warn) override;
  msg::Looked look() override;
  std::unique_ptr<ChunkSink> open_sink(const Orders& orders, const Layout& layout,
                                       const DigestTable& digests, IoWatchdog& watchdog) override;
  void confirm(const msg::Confirm& confirm, IoWatchdog& watchdog) override;
  std::optional<Error> commit(IoWatchdog& watchdog) override;
  void close(bool keep, IoWatchdog& watchdog) override;
  void undo_mark() override { destination_->remove_empty_parents(); }
  void retire_versions(IoWatchdog& watchdog, const Warn& warn) override;

 private:
  [[nodiscard]] bool publishes() const {
    return !options_.dry_run && options_.bench_mode == BenchMode::none;
  }

  std::optional<BaseSample> open_base();
  void note_transferred(const Manifest& manifest);
  void with_history(const std::function<void(const Warn&)>& use);
  [[nodiscard]] bool bypasses_page_cache(const Manifest& manifest) const;

  const Setup setup_;
  const Transfer& transfer_ = setup_.transfer;
  const TransferOptions& options_ = transfer_.options;
  std::shared_ptr<FileSource> source_;        // null if the member has none
  std::shared_ptr<Destination> destination_;  // null if it wants no copy
  std::shared_ptr<DirectWriter> direct_;      // null if all goes through the page cache
  bool in_place_ = false;                     // the two are one directory
  std::optional<Attributes> root_;            // for a destination that is new
  std::vector<FileIdentity> origins_;
  std::vector<FileIdentity> named_;  // see places_named_by()
  std::shared_ptr<const FolderBase> base_;
  std::list<FolderInUse> in_use_;
  LinkOrder link_;
  // If this member answers for a linked destination: the hashes of the transfer's paths, sorted.
  std::optional<std::vector<std::uint64_t>> transferred_;
  std::vector<std::string> history_warnings_;
  std::optional<bool> spares_files_;  // set for a writer
};

}  // namespace weightcast
