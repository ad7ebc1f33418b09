// What a destination already has of a manifest, going by names and sizes alone. Whatever is found
// is only a candidate until its bytes match their digests.
#pragma once

#include <cstdint>
#include <vector>

#include "base/io_watchdog.h"
#include "core/manifest.h"
#include "files/destination.h"
#include "files/policy.h"
#include "store/synthetic.h"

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
  bool has_other_donors = false;  // than the base
};

// Of what has the entry's name. Empty if nothing has.
std::optional<Status> status_at(const Directory& destination, const Entry& entry,
                                const Policy& policy);
// The room that a copy takes, beyond what the staging area holds of it.
std::uint64_t room_for(const Entry& entry, const Finding& finding, std::uint64_t block_bytes);

// Whether what has the entry's name, and this `status`, is a candidate for it.
bool looks_like(const Directory& destination, const Entry& entry, const Status& status);

// Also moves dead jobs' files into the destination's area, unless this is a dry run. Throws Failure
// (destination) if the files cannot be published there, or would not fit.
Survey take_survey(const Destination& destination, const Manifest& manifest, const Policy& policy,
                   IoWatchdog& watchdog);

}  // namespace weightcast
