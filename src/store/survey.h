// What a destination already has of a manifest, going by names and sizes alone. Whatever is found
// is only a candidate until its bytes match their digests.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/activity.h"
#include "core/manifest.h"
#include "store/made_up.h"
#include "store/policy.h"
#include "store/site.h"

namespace weightcast {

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
