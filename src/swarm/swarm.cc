#include "swarm/swarm.h"

#include <algorithm>

namespace weightcast {
namespace {

// A member may come to stand before others of its wave, which then wait until it has caught up. So
// it joins only one that is ahead by at most one such part of the object.
constexpr std::uint64_t kPartsOfLag = 8;
// As one file ends and the next begins, an uplink may feed two agents for a moment.
constexpr Seconds kTimeWithOwner{0.3};
constexpr Seconds kWaitForLeader{0.25};
constexpr std::uint64_t kSmallestObjectWorthALeader = 4 << 20;

}  // namespace

bool Swarm::on_update(Rank rank, const msg::SwarmUpdate::Object& update) {
  for (const Wave& wave : waves_) {
    if (wave.plan && update.heartbeat) wave.plan->on_heartbeat(rank, *update.heartbeat);
    if (wave.plan && !update.fetches && fetchers_.contains(rank))
      wave.plan->on_heartbeat(rank, {.assembled = true});
  }
  if (!update.fetches) {
    if (fetchers_.erase(rank) == 0) return false;
    std::erase(newcomers_, rank);
    return true;
  }
  const bool is_new = !fetchers_.contains(rank);
  if (is_new) {
    remove(rank);  // it may have held the object before
    newcomers_.push_back(rank);
  }
  fetchers_[rank] = update;
  return is_new;
}

void Swarm::remove(Rank rank) {
  fetchers_.erase(rank);
  std::erase(newcomers_, rank);
  leave_waves(rank);
}

void Swarm::leave_waves(Rank rank) {
  for (Wave& wave : waves_) {
    if (wave.owner == rank) wave.owner.reset();
    if (wave.members.erase(rank) > 0 && wave.plan && !wave.plan->remove(rank))
      wave.needs_new_plan = true;
  }
}

void Swarm::tick() {
  const auto is_idle = [&](Rank rank) {
    const auto& duties = agents_.at(rank).duties;
    return !fetchers_.contains(rank) &&
           (!duties ||
            std::ranges::count(duties->objects, id_, &msg::SwarmDuties::Object::id) == 0);
  };
  for (const Wave& wave : waves_) {
    if (wave.plan) wave.plan->tick(is_idle);
  }
}

std::set<ObjectId> Swarm::objects() const {
  std::set<ObjectId> objects{id_};
  for (const auto& [rank, fetcher] : fetchers_) objects.insert(fetcher.base.value_or(id_));
  return objects;
}

bool Swarm::holds(Rank rank, const std::optional<ObjectId>& object) const {
  const auto found = object ? holders_.find(*object) : holders_.end();
  return found != holders_.end() && found->second.contains(rank);
}

std::set<std::string> Swarm::racks_of_holders() const {
  std::set<std::string> racks;
  if (const auto held = holders_.find(id_); held != holders_.end()) {
    for (const Rank rank : held->second) racks.insert(agents_.at(rank).peer.locality);
  }
  return racks;
}

bool Swarm::reads_origin(const Wave& wave) const {
  return wave.owner && wave.members.contains(*wave.owner) && fetchers_.contains(*wave.owner);
}

std::uint64_t Swarm::least_missing(const Wave& wave) const {
  std::uint64_t least = id_.size;
  for (const Rank rank : wave.members)
    least = std::min(least, fetchers_.contains(rank) ? fetchers_.at(rank).missing : 0);
  return least;
}

// Those that are furthest go first. After a change of tracker that is everyone, and the one that
// was reading the origin goes on with it.
void Swarm::place_newcomers(Clock::time_point now) {
  if (newcomers_.empty()) return;
  std::vector<Rank> ranks = std::exchange(newcomers_, {});
  std::ranges::stable_sort(ranks, {}, [&](Rank rank) {
    return std::pair(!fetchers_.at(rank).reads_origin, fetchers_.at(rank).missing);
  });
  const std::set<std::string> supplied = racks_of_holders();
  std::map<std::pair<std::optional<ObjectId>, std::string>, std::pair<Wave*, std::uint64_t>> newest;
  for (Wave& wave : waves_) newest[{wave.base, wave.rack}] = {&wave, least_missing(wave)};
  for (const Rank rank : ranks) {
    const msg::SwarmUpdate::Object& fetcher = fetchers_.at(rank);
    const std::string& locality = agents_.at(rank).peer.locality;
    const std::string rack = supplied.contains(locality) ? locality : "";
    auto& [wave, missing] = newest[{fetcher.base, rack}];
    if (wave == nullptr || fetcher.missing > missing + (id_.size / kPartsOfLag)) {
      wave = &waves_.emplace_back(Wave{.base = fetcher.base, .rack = rack, .began = now});
      missing = fetcher.missing;
    }
    wave->members.insert(rank);
    wave->joined.push_back(rank);
  }
}

// In a wave of its own it gets an owner that it reaches, or else reads the origin.
void Swarm::move_out_the_cut_off(Wave& wave) {
  for (const Rank rank : std::vector(wave.members.begin(), wave.members.end())) {
    const auto is_cut_off = [&](Rank other) { return wave.plan->is_cut_off(rank, other); };
    if (!fetchers_.contains(rank) || std::ranges::none_of(agents_.at(rank).unreachable, is_cut_off))
      continue;
    leave_waves(rank);
    waves_.push_back({.base = wave.base, .members = {rank}, .joined = {rank}});
  }
}

std::vector<Rank> Swarm::suppliers(Waves::const_iterator wave) const {
  std::set<Rank> ranks;
  if (const auto held = holders_.find(id_); held != holders_.end()) ranks = held->second;
  for (auto earlier = waves_.begin(); earlier != wave; ++earlier)
    ranks.insert(earlier->members.begin(), earlier->members.end());
  // The plan finds a way for the others, as long as one member reaches it.
  const auto is_reached = [&](Rank rank) {
    return std::ranges::any_of(wave->members, [&](Rank member) {
      return fetchers_.contains(member) && !agents_.at(member).unreachable.contains(rank);
    });
  };
  std::vector<Rank> usable;
  std::ranges::copy_if(ranks, std::back_inserter(usable), [&](Rank rank) {
    return agents_.at(rank).may_return() && is_reached(rank);
  });
  return usable;
}

// The agents outside the wave that take from this one.
std::ptrdiff_t Swarm::strangers_at(Rank rank, const Wave& wave) const {
  return std::ranges::count_if(agents_.at(rank).takers, [&](const auto& taker) {
    return !wave.members.contains(taker.first);
  });
}

// An agent that is taking other files from its peers should not read the origin too: its many
// streams would starve those links. The one that reads the other files is likely to ask in a
// moment.
bool Swarm::awaits_a_leader(Waves::const_iterator wave, Clock::time_point now) const {
  return !wave->plan && id_.size >= kSmallestObjectWorthALeader &&
         now - wave->began < kWaitForLeader &&
         std::ranges::all_of(
             wave->members, [&](Rank rank) { return agents_.at(rank).follows(now); }) &&
         suppliers(wave).empty();
}

Rank Swarm::choose_owner(Waves::const_iterator wave, Clock::time_point now) const {
  std::vector<Rank> fetching;
  std::ranges::copy_if(wave->members, std::back_inserter(fetching),
                       [&](Rank rank) { return fetchers_.contains(rank); });
  if (const std::vector<Rank> others = suppliers(wave); !others.empty()) {
    // Deltas matter most, then the rack. Then each uplink is to feed one agent, however many
    // objects are on their way.
    return std::ranges::max(others, {}, [&](Rank rank) {
      const TrackedAgent& agent = agents_.at(rank);
      const bool is_in_rack = !wave->rack.empty() && agent.peer.locality == wave->rack;
      const std::ptrdiff_t strangers = strangers_at(rank, *wave);
      return std::tuple(agent.answers(), holds(rank, wave->base), agent.relays(), is_in_rack,
                        strangers == 0, rank == wave->owner,
                        agent.nearness_to(agents_.at(fetching.front())), -strangers,
                        strangers < std::ssize(agent.takers), holds(rank, id_));
    });
  }
  return std::ranges::min(fetching, {}, [&](Rank rank) {
    const TrackedAgent& agent = agents_.at(rank);
    return std::tuple(!agent.may_return(), rank != wave->owner, !agent.answers(),
                      !fetchers_.at(rank).reads_origin, fetchers_.at(rank).missing,
                      agent.follows(now), !agent.relays());
  });
}

void Swarm::replan(Clock::time_point now, bool knows_holders) {
  for (Wave& wave : waves_) {
    if (wave.plan) wave.plan->remember(now, [&](Rank rank) { return !fetchers_.contains(rank); });
  }
  if (knows_holders) place_newcomers(now);
  for (auto wave = waves_.begin(); wave != waves_.end();) {
    if (wave->plan) move_out_the_cut_off(*wave);
    if (std::ranges::none_of(wave->members, [&](Rank rank) { return fetchers_.contains(rank); })) {
      wave = waves_.erase(wave);
    } else {
      replan(wave++, now);
    }
  }
}

void Swarm::replan(Waves::iterator wave, Clock::time_point now) {
  if (awaits_a_leader(wave, now)) return;
  // An owner that supplies, answers and feeds nobody else stays, and weighing the others takes
  // time.
  const Rank last = wave->owner.value_or(0);
  const bool is_settled =
      wave->owner && !reads_origin(*wave) && agents_.at(last).answers() &&
      (now - wave->owned_since < kTimeWithOwner || strangers_at(last, *wave) == 0);
  const bool has_changed = std::exchange(wave->needs_new_plan, false) || !wave->joined.empty();
  const Rank owner = is_settled && !has_changed ? last : choose_owner(wave, now);
  if (has_changed || owner != wave->owner) start_plan(*wave, owner, now);
  wave->plan->update();
  for (const Rank rank : wave->members) {
    for (const Route& route :
         fetchers_.contains(rank) ? wave->plan->routes(rank) : std::vector<Route>())
      agents_.at(rank).took_at = agents_.at(route.upstream).takers[rank] = now;
  }
}

// Whoever has asked earlier is further with the model, and so stands before the others.
void Swarm::start_plan(Wave& wave, Rank owner, Clock::time_point now) {
  std::erase_if(wave.members, [&](Rank rank) { return !fetchers_.contains(rank); });
  std::vector<Rank> order = wave.plan ? wave.plan->order() : std::vector<Rank>();
  if (wave.owner) order.insert(order.begin(), *wave.owner);
  std::ranges::copy(std::exchange(wave.joined, {}), std::back_inserter(order));
  RelayPlan::Terms terms{.owner = owner,
                         .bytes = id_.size,
                         .batch_bytes = fetchers_.at(*wave.members.begin()).batch_bytes,
                         .is_one_of_many = true};
  std::set<Rank> unplaced = wave.members;
  std::ranges::copy_if(order, std::back_inserter(terms.receivers),
                       [&](Rank rank) { return rank != owner && unplaced.erase(rank) > 0; });
  const auto find = [this](Rank rank) {
    const auto found = agents_.find(rank);
    return found == agents_.end() ? nullptr : &found->second;
  };
  if (std::exchange(wave.owner, owner) != owner) wave.owned_since = now;
  wave.plan = std::make_unique<RelayPlan>(find, terms, now);
}

void Swarm::add_duties(Duties& duties) const {
  std::map<Rank, msg::SwarmDuties::Object> involved;
  for (const Wave& wave : waves_) {
    if (!wave.plan) continue;
    const Rank owner = wave.owner.value_or(0);
    const auto base = holds(owner, wave.base) ? wave.base : std::nullopt;
    for (const Rank rank : wave.members) {
      if (!fetchers_.contains(rank)) continue;
      auto& duty = involved[rank] = {id_, base, wave.plan->routes(rank), rank == owner};
      for (const Route& route : duty.routes) {
        auto& served = involved.try_emplace(route.upstream, id_).first->second;
        if (!served.base && !fetchers_.contains(route.upstream)) served.base = base;
      }
    }
  }
  for (auto& [rank, duty] : involved) duties[rank].objects.push_back(std::move(duty));
}

}  // namespace weightcast
