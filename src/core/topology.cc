#include "core/topology.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "base/strings.h"

namespace weightcast {
namespace {

using LevelNames = std::vector<std::string>;

std::vector<Rank> all_ranks(const Roster& roster) {
  std::vector<Rank> ranks(roster.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// Members are at one site unless a wide gap lies between their round trips.
std::vector<LevelNames> guess_levels(const Roster& roster) {
  constexpr double kLeastRatio = 1.5;
  std::vector<Rank> ranks = all_ranks(roster);
  std::ranges::stable_sort(ranks, {}, [&](Rank rank) { return roster[rank].round_trip; });
  std::vector<LevelNames> names(roster.size());
  std::string site;
  Seconds previous{};
  for (const Rank rank : ranks) {
    const Seconds trip = roster[rank].round_trip;
    if (trip > previous + kFarAway && trip > kLeastRatio * previous) site = std::to_string(rank);
    previous = trip;
    names[rank] = {site, roster[rank].subnet};
  }
  return names;
}

std::vector<LevelNames> stated_levels(const Roster& roster) {
  std::vector<LevelNames> names;
  for (const Peer& peer : roster) {
    const auto parts = split(peer.locality, '/');
    names.emplace_back(parts.begin(), parts.end());
  }
  return names;
}

}  // namespace

std::size_t shared_levels(const Place& a, const Place& b) {
  return static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

Topology::Topology(const Roster& roster)
    : is_stated(
          std::ranges::any_of(roster, [](const Peer& peer) { return !peer.locality.empty(); })),
      places(roster.size()),
      name_order(roster.size()) {
  std::vector<Rank> by_name = all_ranks(roster);
  std::ranges::stable_sort(by_name, [&](Rank a, Rank b) {
    return !is_stated && ::strverscmp(roster[a].host.c_str(), roster[b].host.c_str()) < 0;
  });
  for (std::uint32_t at = 0; at < by_name.size(); ++at) name_order[by_name[at]] = at;

  const std::vector<LevelNames> names = is_stated ? stated_levels(roster) : guess_levels(roster);
  struct Level {
    std::uint32_t number = 0;
    std::set<std::uint64_t> machines;
  };
  std::vector<std::string> paths(roster.size());
  for (std::size_t level = 0;
       std::ranges::any_of(names, [&](const LevelNames& own) { return level < own.size(); });
       ++level) {
    std::map<std::string, Level> found;
    for (const Rank rank : by_name) {
      if (level >= names[rank].size()) continue;
      Level& entry = found[paths[rank] += names[rank][level] + "/"];
      if (entry.number == 0) entry.number = static_cast<std::uint32_t>(found.size());
      entry.machines.insert(roster[rank].contact.network);
    }
    for (const Rank rank : by_name) {
      const bool counts = level < names[rank].size() && !names[rank][level].empty() &&
                          found[paths[rank]].machines.size() > 1;
      places[rank].push_back(counts ? found[paths[rank]].number : 0);
    }
  }
}

}  // namespace weightcast
