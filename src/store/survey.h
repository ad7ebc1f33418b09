// What a destination already has of a manifest, going by names and sizes alone. Whatever is found
// is only a candidate until its bytes match their digests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/activity.h"
#include "core/filter.h"
#include "core/index_set.h"
#include "core/manifest.h"
#include "store/made_up.h"
#include "store/site.h"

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
  IndexSet spared;   // entries that are fetched for others, because a source has their paths here
  PlaceSet sources;  // the roots of the sources
  PlaceSet reached;  // what they take from elsewhere, through links
  PlaceSet bystanders;  // other folders that --delete must spare
  Seconds patience{};   // for another job that is publishing

  // Set if the source has no modes. What the destination has already then keeps its mode and time.
  std::optional<std::uint32_t> umask;
  std::optional<EntryId>
      last;  // a folder whose files point at the others, so it is published after them

  [[nodiscard]] std::uint32_t mode_of(const Entry& entry) const {
    return entry.attributes.mode & ~umask.value_or(0);
  }
  [[nodiscard]] bool leaves_alone(EntryId entry) const {
    return in_place.contains(entry) || spared.contains(entry);
  }
};

struct Finding {
  enum class Match : std::uint8_t {
    nothing,
    other,      // something else has the name
    candidate,  // a file of the right size, a link with the right target, or a folder
  };
  Match match = Match::nothing;
  Status status;                   // of whatever has the name
  std::uint64_t staged_bytes = 0;  // of a dead job's file, now in our own staging area
  std::uint64_t donor_bytes = 0;   // of the longest file of this name among the donors
};

struct Survey {
  std::vector<Finding> findings;  // by entry
  std::vector<Directory> donors;  // --reuse folders, and staging areas that we may only read
};

// Whether what has the entry's name, and this `status`, is a candidate for it.
bool looks_like(const Directory& destination, const Entry& entry, const Status& status);

// Also moves dead jobs' files into the site's area, unless this is a dry run. Throws Failure
// (destination) if the files cannot be published there, or would not fit.
Survey take_survey(const Site& site, const Manifest& manifest, const Policy& policy,
                   Activity& activity);

// Throws Failure (destination) with the needed and the free amounts.
void require_space(const Site& site, std::uint64_t bytes, std::uint64_t files);

}  // namespace weightcast
