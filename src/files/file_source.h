#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/filter.h"
#include "files/open_files.h"
#include "files/scanner.h"

namespace weightcast {

// A member's own files, which are only ever read. After scan(), any number of threads may use it.
// Its calls block, and throw Failure.
class FileSource final : public ChunkSource {
 public:
  // Null if nothing is at `path`.
  static std::shared_ptr<FileSource> find(const std::string& path);
  // As find(), but absence is an error.
  static std::shared_ptr<FileSource> open(const std::string& path);

  FileSource(Directory home, SourceFacts facts)
      : home_(std::move(home)), facts_(std::move(facts)) {}

  [[nodiscard]] const SourceFacts& facts() const { return facts_; }

  void scan(const Filter& filter, IoWatchdog& watchdog, const Warn& warn);
  [[nodiscard]] const Manifest& listing() const override { return listing_; }
  // What the listing takes from outside the tree, through links.
  [[nodiscard]] const std::vector<FileIdentity>& reached() const { return reached_; }
  // As it is now. Between machines a folder is recognised by its change time, which may move.
  [[nodiscard]] FileIdentity home() const { return home_.place(); }

  // Throws Failure (source_changed) unless the file is still the one that scan() saw.
  Content read(const Extent& extent, std::span<char> buffer, Cursor& cursor) const override;

  // Checks every file and link. From then on the digests alone judge what is read, so that a
  // change that leaves the bytes as they were, such as removing a hard link, harms nobody.
  void seal(IoWatchdog& watchdog) override;
  [[noreturn]] void fail_changed(EntryId listed) const override;

 private:
  [[nodiscard]] File open_file(EntryId listed) const;
  void require_unchanged(EntryId listed, const File& file) const;

  Directory home_;
  SourceFacts facts_;
  Manifest listing_;
  std::vector<Status> versions_;  // by entry
  std::vector<FileIdentity> reached_;
  std::atomic<bool> sealed_ = false;
};

// Where the files go if the user names no destination.
std::string default_destination(const std::string& source, bool source_is_file);

}  // namespace weightcast
