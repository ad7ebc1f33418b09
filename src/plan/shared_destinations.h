// From what the members saw of each other's marks to one writer for each directory.
#pragma once

#include <vector>

#include "core/manifest.h"

namespace weightcast {

struct Sighting {
  Rank rank = 0;
  Rank lowest_mark = 0;    // the lowest rank whose mark it found in its destination
  bool has_files = false;  // it is a source
  bool in_place = false;   // its source is its destination
};

struct DestinationGroup {
  Rank writer = 0;
  std::vector<Rank> followers;  // the other members that see this directory

  bool operator==(const DestinationGroup&) const = default;
};

// A file by which a follower can tell that its writer's work is visible to it.
struct SentinelFile {
  std::string path;
  std::uint64_t size = 0;
};

// `sightings` is in rank order. The writer is the member that has least to fetch: one whose own
// files are already in place, else any source, else the lowest rank.
std::vector<DestinationGroup> elect_writers(const std::vector<Sighting>& sightings);

}  // namespace weightcast
