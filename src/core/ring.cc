#include "core/ring.h"

#include <algorithm>

#include "base/digest.h"

namespace weightcast {
namespace {

std::uint64_t hash_of(const Rumour& rumour) {
  if (rumour.version == 0 && rumour.health == Health::alive) return 0;
  return chain({rumour.rank, rumour.version}, {static_cast<std::uint64_t>(rumour.health)}).low;
}

}  // namespace

Ring::Ring(Rank self, std::vector<std::uint64_t> machines, Seconds peer_timeout)
    : self_(self), machines_(std::move(machines)), timeout_(peer_timeout) {
  advance();
}

Seconds Ring::beat_period() const { return std::clamp(timeout_ / 60, Seconds(0.02), Seconds(1)); }

void Ring::advance() {
  std::set<Rank> watched;
  look_along(true, watched);
  look_along(false, watched);
  for (const Rank rank : watched) watches_[rank].unneeded = {};

  for (auto& [rank, watch] : watches_) {
    watch.silence += beat_period();
    if (!watched.contains(rank)) {
      watch.unneeded += beat_period();
    } else if (watch.silence > timeout_) {
      declare(rank, Health::dead);
    } else if (watch.silence > delay() && health(rank) == Health::alive) {
      declare(rank, Health::delayed);
    }
  }
  // A fallback link stays for a while, in case the member that it passes falls silent again.
  std::erase_if(watches_, [&](const auto& item) {
    return item.second.unneeded > timeout_ || health(item.first) == Health::dead;
  });
}

// As far as the first member that is alive. Two silent members of one machine suggest that all of
// it is down, so the rest of it is passed over at once.
void Ring::look_along(bool forward, std::set<Rank>& watched) const {
  const auto size = static_cast<Rank>(machines_.size());
  std::map<std::uint64_t, int> silent_on;
  for (Rank step = 1; step < size; ++step) {
    const Rank rank = (self_ + (forward ? step : size - step)) % size;
    if (health(rank) == Health::dead) continue;
    watched.insert(rank);
    if (health(rank) == Health::delayed) {
      ++silent_on[machines_[rank]];
    } else if (silent_on[machines_[rank]] < 2) {
      return;
    }
  }
}

void Ring::heard_from(Rank rank) {
  if (const auto found = watches_.find(rank); found != watches_.end()) found->second.silence = {};
}

void Ring::merge(const std::vector<Rumour>& rumours) {
  for (const Rumour& rumour : rumours) {
    if (rumour.rank >= machines_.size()) continue;
    const Rumour known = rumour_of(rumour.rank);
    if (std::pair(rumour.version, rumour.health) <= std::pair(known.version, known.health))
      continue;
    if (rumour.rank == self_ && rumour.health != Health::alive) {
      believe({.rank = self_, .version = rumour.version + 1});
    } else {
      believe(rumour);
    }
  }
}

void Ring::declare(Rank rank, Health health) {
  const Rumour known = rumour_of(rank);
  if (rank == self_ || health == known.health) return;
  believe({rank, known.version + (health < known.health ? 1 : 0), health});
}

void Ring::believe(const Rumour& rumour) {
  const Rumour known = rumour_of(rumour.rank);
  hash_ ^= hash_of(known) ^ hash_of(rumour);
  rumours_[rumour.rank] = rumour;
  if (rumour.health == Health::alive) heard_from(rumour.rank);
  if (rumour.health != known.health) news_.push_back({rumour.rank, known.health, rumour.health});
}

Rumour Ring::rumour_of(Rank rank) const {
  const auto found = rumours_.find(rank);
  return found == rumours_.end() ? Rumour{.rank = rank} : found->second;
}

Health Ring::health(Rank rank) const { return rumour_of(rank).health; }

std::set<Rank> Ring::links() const {
  std::set<Rank> ranks;
  for (const auto& [rank, watch] : watches_) ranks.insert(rank);
  return ranks;
}

std::vector<Rumour> Ring::rumours() const {
  std::vector<Rumour> all;
  all.reserve(rumours_.size());
  for (const auto& [rank, rumour] : rumours_) all.push_back(rumour);
  return all;
}

}  // namespace weightcast
