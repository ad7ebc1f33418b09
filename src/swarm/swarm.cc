#include "swarm/swarm.h"

#include <algorithm>

namespace weightcast {
namespace {

// A member may come to stand before others of its wave, which then wait until it has caught up. So
// it joins only one that is ahead by at most one such part of the object.
constexpr std::uint64_t kPartsOfLag = 8;

}  // namespace

bool Swarm::on_update(Rank rank, const msg::SwarmUpdate::Object& update) {
  for (const Wave& wave : waves_) {
    if (wave.plan && update.heartbeat) wave.plan->on_heartbeat(rank, *update.heartbeat);
    if (wave.plan && !update.fetches && fetchers_.contains(rank))
      wave.plan->on_heartbeat(rank, {.assembled = true});
  }
  if (!update.fetches) {
    newcomers_.erase(rank);
    return fetchers_.erase(rank) > 0;
  }
  const bool is_new = !fetchers_.contains(rank);
  if (is_new) {
    remove(rank);  // it may have held the object before
    newcomers_.insert(rank);
  }
  fetchers_[rank] = update;
  return is_new;
}

void Swarm::remove(Rank rank) {
  fetchers_.erase(rank);
  newcomers_.erase(rank);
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
void Swarm::place_newcomers() {
  std::vector<Rank> ranks(newcomers_.begin(), newcomers_.end());
  newcomers_.clear();
  std::ranges::stable_sort(ranks, {}, [&](Rank rank) {
    return std::pair(!fetchers_.at(rank).reads_origin, fetchers_.at(rank).missing);
  });
  std::map<std::optional<ObjectId>, std::pair<Wave*, std::uint64_t>> newest;
  for (Wave& wave : waves_) newest[wave.base] = {&wave, least_missing(wave)};
  for (const Rank rank : ranks) {
    const msg::SwarmUpdate::Object& fetcher = fetchers_.at(rank);
    auto& [wave, missing] = newest[fetcher.base];
    if (wave == nullptr || fetcher.missing > missing + (id_.size / kPartsOfLag)) {
      wave = &waves_.emplace_back(Wave{.base = fetcher.base});
      missing = fetcher.missing;
    }
    wave->members.insert(rank);
    wave->needs_new_plan = true;
  }
}

// In a wave of its own it gets an owner that it reaches, or else reads the origin.
void Swarm::move_out_the_cut_off(Wave& wave) {
  for (const Rank rank : std::vector(wave.members.begin(), wave.members.end())) {
    const auto is_cut_off = [&](Rank other) { return wave.plan->is_cut_off(rank, other); };
    if (!fetchers_.contains(rank) || std::ranges::none_of(agents_.at(rank).unreachable, is_cut_off))
      continue;
    leave_waves(rank);
    waves_.push_back({.base = wave.base, .members = {rank}});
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

Rank Swarm::choose_owner(Waves::const_iterator wave) const {
  std::vector<Rank> fetching;
  std::ranges::copy_if(wave->members, std::back_inserter(fetching),
                       [&](Rank rank) { return fetchers_.contains(rank); });
  if (const std::vector<Rank> others = suppliers(wave); !others.empty()) {
    // Deltas matter most. One that relays already would share its uplink, and slow its own wave.
    return std::ranges::max(others, {}, [&](Rank rank) {
      const TrackedAgent& agent = agents_.at(rank);
      const bool is_holder = holds(rank, id_);
      return std::tuple(agent.answers(), rank == wave->owner, holds(rank, wave->base),
                        agent.relays(), is_holder || agent.receivers == 0,
                        agent.nearness_to(agents_.at(fetching.front())), -agent.receivers,
                        is_holder);
    });
  }
  return std::ranges::min(fetching, {}, [&](Rank rank) {
    const TrackedAgent& agent = agents_.at(rank);
    return std::tuple(!agent.may_return(), rank != wave->owner, !agent.answers(),
                      !fetchers_.at(rank).reads_origin, fetchers_.at(rank).missing,
                      !agent.relays());
  });
}

void Swarm::replan(Clock::time_point now, bool knows_holders) {
  for (Wave& wave : waves_) {
    if (wave.plan) wave.plan->remember(now, [&](Rank rank) { return !fetchers_.contains(rank); });
  }
  if (knows_holders) place_newcomers();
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
  // An owner that supplies and answers would be chosen again, and finding that out takes time for
  // each holder.
  const bool is_settled = wave->owner && !reads_origin(*wave) && agents_.at(*wave->owner).answers();
  const Rank owner = is_settled && !wave->needs_new_plan ? *wave->owner : choose_owner(wave);
  if (std::exchange(wave->needs_new_plan, false) || owner != wave->owner) {
    std::erase_if(wave->members, [&](Rank rank) { return !fetchers_.contains(rank); });
    // So that the next object, in this same round, finds it busier.
    if (std::exchange(wave->owner, owner) != owner) ++agents_.at(owner).receivers;
    RelayPlan::Terms terms{.owner = owner,
                           .bytes = id_.size,
                           .batch_bytes = fetchers_.at(*wave->members.begin()).batch_bytes};
    std::ranges::remove_copy(wave->members, std::back_inserter(terms.receivers), owner);
    const auto find = [this](Rank rank) {
      const auto found = agents_.find(rank);
      return found == agents_.end() ? nullptr : &found->second;
    };
    wave->plan = std::make_unique<RelayPlan>(find, terms, now);
  }
  wave->plan->update();
}

void Swarm::add_duties(Duties& duties) const {
  std::map<Rank, msg::SwarmDuties::Object> involved;
  for (const Wave& wave : waves_) {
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
