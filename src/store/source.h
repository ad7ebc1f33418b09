#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/activity.h"
#include "core/filter.h"
#include "core/manifest.h"
#include "core/place.h"
#include "store/file.h"

namespace weightcast {

using Warn = std::function<void(std::string)>;

// A member's own files, which are only ever read. After scan(), any number of threads may use it.
// Its calls block, and throw Failure.
class Source {
 public:
  // Empty if nothing is at `path`.
  static std::optional<Source> find(const std::string& path);
  // As find(), but absence is an error.
  static Source open(const std::string& path);

  [[nodiscard]] const SourceFacts& facts() const { return facts_; }

  void scan(const Filter& filter, Activity& activity, const Warn& warn);
  [[nodiscard]] const Manifest& listing() const { return listing_; }

  // These throw Failure (source_changed) unless the file is still the one that scan() saw.
  [[nodiscard]] File open_file(EntryId listed) const;
  void require_unchanged(EntryId listed, const File& file) const;
  void require_all_unchanged(Activity& activity) const;
  [[noreturn]] void fail_changed(EntryId listed) const;

 private:
  Source(Directory home, SourceFacts facts) : home_(std::move(home)), facts_(std::move(facts)) {}

  Directory home_;
  SourceFacts facts_;
  Manifest listing_;
  std::vector<Status> versions_;  // by entry
};

// Where the files go if the user names no destination.
std::string default_destination(const std::string& source, bool source_is_file);

}  // namespace weightcast
