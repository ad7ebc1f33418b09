#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/io_watchdog.h"
#include "core/file_identity.h"
#include "files/file.h"
#include "files/staging_area.h"
#include "plan/shared_destinations.h"
#include "weightcast/report.h"

namespace weightcast {

// A member's destination as a place on a disk: whether it exists, who else sees it, and where this
// job and others stage for it. Its calls block and throw Failure. Once it is marked, any number of
// threads may use its const members.
class Destination {
 public:
  // Only looks.
  explicit Destination(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  // Null if the destination did not exist when the transfer began.
  [[nodiscard]] const Directory* directory() const { return directory_.get(); }
  [[nodiscard]] const std::optional<FileIdentity>& place() const { return place_; }

  [[nodiscard]] bool is(const FileIdentity& other) const {
    return place_ && same_file(*place_, other);
  }
  // Throws Failure (usage) if the destination lies below a source, under whatever name.
  void refuse_inside(const FileIdentitySet& sources) const;

  // Creates this member's staging area, inside the destination or beside one that is new. The area
  // doubles as the mark that look() finds, so all members must have marked before any looks.
  void mark(std::uint64_t job, Rank rank);
  // The ranks that marked this very directory, in order.
  [[nodiscard]] std::vector<Rank> look() const;
  [[nodiscard]] bool marked() const { return area_ != nullptr; }
  [[nodiscard]] StagingArea& area() const { return *area_; }

  struct Leftover {
    std::shared_ptr<const Directory> anchor;
    Neighbour area;

    void remove(IoWatchdog& watchdog) const;
  };
  // Other jobs' areas for this destination, inside it and beside it.
  [[nodiscard]] std::vector<Leftover> leftovers() const;
  // Also those for the other destinations in the same folder.
  [[nodiscard]] std::vector<Leftover> leftovers_nearby(IoWatchdog& watchdog) const;
  [[nodiscard]] bool is_meant_by(const Leftover& leftover) const;
  // Whether another job, of whatever user, is at work on this destination. Only once it is marked.
  [[nodiscard]] bool is_busy() const;
  [[nodiscard]] FreeSpace free_space() const;
  // Whether the destination, or a leftover, holds anything at all.
  [[nodiscard]] bool has_content() const;
  // Removes those whose jobs are dead. It may wait kSilentAfter to be sure of one.
  void remove_leftovers(IoWatchdog& watchdog) const;

  // Waits until a writer's files are visible here, as they may not be at once over NFS.
  void confirm(const std::vector<SentinelFile>& sentinels, Seconds timeout,
               IoWatchdog& watchdog) const;

  // Removes the folders that mark() made above the destination, if they are empty.
  void remove_empty_parents() const;

 private:
  [[nodiscard]] std::uint64_t destination_number_beside() const;
  // The destination, or else the nearest folder above it that existed.
  [[nodiscard]] std::string_view nearest_folder() const;
  void search(std::string_view folder, std::optional<std::uint64_t> destination,
              std::vector<Leftover>& found) const;

  std::string path_;
  std::shared_ptr<const Directory> directory_;
  std::optional<FileIdentity> place_;
  std::vector<std::string> missing_parents_;  // innermost first
  std::unique_ptr<StagingArea> area_;
};

}  // namespace weightcast
