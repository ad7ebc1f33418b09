#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/file_identity.h"
#include "core/filter.h"
#include "core/index_set.h"
#include "core/manifest.h"
#include "files/file.h"
#include "weightcast/report.h"

namespace weightcast {

// What the user asked of one destination, and what it must leave alone.
struct Policy {
  bool sync = true;
  bool dry_run = false;
  BenchMode bench_mode = BenchMode::none;  // with any, nothing is reused and nothing published
  bool delete_extra = false;
  Filter filter;
  std::vector<std::string> reuse;
  std::optional<Attributes> root;  // for a destination that is new; empty for the umask's
  IndexSet in_place;               // entries that are the member's own source
  IndexSet spared;  // entries that are fetched for others, because a source has their paths here
  FileIdentitySet sources;      // the roots of the sources
  FileIdentitySet reached;      // what they take from elsewhere, through links
  FileIdentitySet named;        // by this member as a source, with the links on the way
  FileIdentitySet undeletable;  // other folders that --delete must spare
  Seconds timeout{};            // for another job that is publishing

  // Set if the source has no modes. What the destination has already then keeps its mode and time.
  std::optional<std::uint32_t> umask;
  // Whether a link to the right bytes will do for a file, as in a cache that shares its blobs.
  Links links_to_files = Links::stop;

  [[nodiscard]] std::uint32_t mode_of(const Entry& entry) const {
    return entry.attributes.mode & ~umask.value_or(0);
  }
  [[nodiscard]] bool leaves_alone(EntryId entry) const {
    return in_place.contains(entry) || spared.contains(entry);
  }
};

}  // namespace weightcast
