#include "core/ring.h"

#include <algorithm>

#include "base/digest.h"

namespace weightcast {
namespace {

std::uint64_t hash_of(const HealthClaim& claim) {
  if (claim.version == 0 && claim.health == Health::alive) return 0;
  return chain({claim.rank, claim.version}, {static_cast<std::uint64_t>(claim.health)}).low;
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

void Ring::merge(const std::vector<HealthClaim>& claims) {
  for (const HealthClaim& claim : claims) {
    if (claim.rank >= machines_.size()) continue;
    const HealthClaim known = rumour_of(claim.rank);
    if (std::pair(claim.version, claim.health) <= std::pair(known.version, known.health)) continue;
    if (claim.rank == self_ && claim.health != Health::alive) {
      believe({.rank = self_, .version = claim.version + 1});
    } else {
      believe(claim);
    }
  }
}

void Ring::declare(Rank rank, Health health) {
  const HealthClaim known = rumour_of(rank);
  if (rank == self_ || health == known.health) return;
  believe({rank, known.version + (health < known.health ? 1 : 0), health});
}

void Ring::believe(const HealthClaim& claim) {
  const HealthClaim known = rumour_of(claim.rank);
  hash_ ^= hash_of(known) ^ hash_of(claim);
  claims_[claim.rank] = claim;
  if (claim.health == Health::alive) heard_from(claim.rank);
  if (claim.health != known.health) news_.push_back({claim.rank, known.health, claim.health});
}

HealthClaim Ring::rumour_of(Rank rank) const {
  const auto found = claims_.find(rank);
  return found == claims_.end() ? HealthClaim{.rank = rank} : found->second;
}

Health Ring::health(Rank rank) const { return rumour_of(rank).health; }

std::set<Rank> Ring::links() const {
  std::set<Rank> ranks;
  for (const auto& [rank, watch] : watches_) ranks.insert(rank);
  return ranks;
}

std::vector<HealthClaim> Ring::claims() const {
  std::vector<HealthClaim> all;
  all.reserve(claims_.size());
  for (const auto& [rank, claim] : claims_) all.push_back(claim);
  return all;
}

}  // namespace weightcast
