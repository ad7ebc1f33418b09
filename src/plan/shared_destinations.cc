#include "plan/shared_destinations.h"

#include <algorithm>
#include <map>

namespace weightcast {

std::vector<DestinationGroup> elect_writers(const std::vector<Sighting>& sightings) {
  std::map<Rank, std::vector<Sighting>> by_mark;
  for (const Sighting& sighting : sightings) by_mark[sighting.lowest_mark].push_back(sighting);

  std::vector<DestinationGroup> stores;
  for (const auto& [mark, members] : by_mark) {
    const auto writer = std::ranges::max_element(members, {}, [](const Sighting& member) {
      return std::pair(member.has_files && member.in_place, member.has_files);
    });
    DestinationGroup& store = stores.emplace_back(DestinationGroup{.writer = writer->rank});
    for (const Sighting& member : members) {
      if (member.rank != store.writer) store.followers.push_back(member.rank);
    }
  }
  return stores;
}

}  // namespace weightcast
