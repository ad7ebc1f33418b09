#include "swarm/tracker.h"

#include <algorithm>
#include <ranges>

#include "core/limits.h"

namespace weightcast {
namespace {

// A plan takes time for each agent, so in a large cluster one plan answers many events.
constexpr Seconds kBetweenPlansPerAgent{50e-6};
// After so long, two agents that did not reach each other get another try.
constexpr Seconds kMemoryOfBlockedPairs{60};

}  // namespace

Tracker::Tracker(const Context& context)
    : context_(context), replan_(context.loop), ticker_(context.loop), forgiver_(context.loop) {
  ticker_.every(kHeartbeatPeriod, [this] { tick(); });
  forgiver_.every(kMemoryOfBlockedPairs, [this] {
    for (auto& [rank, agent] : agents_) agent.unreachable.clear();
  });
}

void Tracker::enrol(std::unique_ptr<Connection> connection, const Peer& peer) {
  if (agents_.size() == limits::kMembers) return;
  // Not one that has just become free, which routes that are on their way may still name.
  Rank rank = agents_.empty() ? 0 : (agents_.rbegin()->first + 1) % limits::kMembers;
  while (agents_.contains(rank)) ++rank;
  TrackedAgent& agent = agents_[rank];
  agent.peer = peer;
  agent.connection = std::move(connection);
  agent.connection->start({std::bind_front(&Tracker::on_message, this, rank),
                           std::bind_front(&Tracker::on_lost, this, rank)});
  if (rank != 0) context_.debug("{} follows this agent's tracker", peer.host);
  const auto wanted = std::views::keys(lookups_);
  agent.asked = agent.answered = wanted.empty() ? serial_ : 0;
  if (!wanted.empty()) ask(agent, {wanted.begin(), wanted.end()});
  headcount_is_due_ = true;
  replan_soon();
}

void Tracker::settle() {
  settled_ = true;
  replan_soon();
}

void Tracker::give_way_to(const Contact& tracker) {
  for (const auto& [rank, agent] : agents_) agent.connection->send(0, msg::Redirect{tracker});
}

void Tracker::on_message(Rank rank, const Envelope& envelope) {
  TrackedAgent& agent = agents_.at(rank);
  if (!agent.answers()) replan_soon();
  agent.unanswered = 0;
  if (const auto* call = std::get_if<msg::CallBack>(&envelope.message)) {
    const auto upstream = agents_.find(call->peer);
    if (upstream == agents_.end()) return;
    upstream->second.connection->send(0, msg::Neighbour{rank, agent.peer});
    upstream->second.connection->send(envelope.transfer, msg::CallBack{rank, call->link});
  } else if (const auto* holdings = std::get_if<msg::Holdings>(&envelope.message)) {
    agent.answered = holdings->serial;
    for (const ObjectId& id : holdings->objects) {
      if (lookups_.contains(id)) holders_[id].insert(rank);
    }
    replan_soon();
  } else if (std::holds_alternative<msg::WantCensus>(envelope.message)) {
    agent.wants_census = true;
  } else {
    on_update(rank, expect<msg::SwarmUpdate>(envelope.message));
  }
}

void Tracker::on_update(Rank rank, const msg::SwarmUpdate& update) {
  for (const ObjectId& id : update.lost) {
    if (holders_.contains(id)) holders_.at(id).erase(rank);
    if (swarms_.contains(id)) swarms_.at(id).remove(rank);
    replan_soon();
  }
  for (const msg::SwarmUpdate::Object& object : update.objects) {
    if (object.fetches) swarms_.try_emplace(object.id, object.id, agents_, holders_);
    const auto swarm = swarms_.find(object.id);
    if (swarm == swarms_.end()) continue;
    if (object.base) holders_[*object.base].insert(rank);
    if (object.fetches) {
      holders_[object.id].erase(rank);
    } else {
      holders_[object.id].insert(rank);
    }
    if (swarm->second.on_update(rank, object)) replan_soon();
  }
}

void Tracker::on_lost(Rank rank, const Error& error) {
  context_.debug("{} has left: {}", agents_.at(rank).peer.host, error.cause);
  for (auto& [id, swarm] : swarms_) swarm.remove(rank);
  for (auto& [id, ranks] : holders_) ranks.erase(rank);
  agents_.erase(rank);
  for (auto& [other, agent] : agents_) {
    agent.unreachable.erase(rank);
    agent.takers.erase(rank);
  }
  headcount_is_due_ = true;
  replan_soon();
}

void Tracker::tick() {
  for (auto& [rank, agent] : agents_) {
    // One that is relieved of its duties says so, and is then not expected to speak.
    if ((agent.duties && !agent.duties->objects.empty()) || agent.answered < agent.asked ||
        agent.unanswered > 0)
      ++agent.unanswered;
    std::erase_if(agent.takers, [&](const auto& taker) {
      return context_.loop.now() - taker.second > kMemoryOfTakers;
    });
  }
  for (auto& [id, swarm] : swarms_) swarm.tick();
  if (!swarms_.empty()) replan();
  if (settled_) send_counts();
}

void Tracker::send_counts() {
  const bool has_changed = std::exchange(headcount_is_due_, false);
  for (auto& [rank, agent] : agents_) {
    if (has_changed)
      agent.connection->send(0, msg::Headcount{static_cast<std::uint32_t>(agents_.size())});
    if (!std::exchange(agent.wants_census, false)) continue;
    msg::Census census;
    for (const auto& [other, each] : agents_) census.agents.push_back(each.peer);
    agent.connection->send(0, census);
  }
}

void Tracker::replan_soon() {
  if (std::exchange(replan_is_due_, true)) return;
  const Seconds pause = static_cast<double>(agents_.size()) * kBetweenPlansPerAgent;
  replan_.after(pause - std::min<Seconds>(pause, context_.loop.now() - replanned_at_),
                [this] { replan(); });
}

void Tracker::ask(TrackedAgent& agent, std::vector<ObjectId> objects) const {
  agent.asked = serial_;
  agent.connection->send(0, msg::Lookup{serial_, std::move(objects)});
}

void Tracker::look_up() {
  std::set<ObjectId> wanted;
  for (const auto& [id, swarm] : swarms_) wanted.merge(swarm.objects());
  const auto is_over = [&](const auto& item) { return !wanted.contains(item.first); };
  std::erase_if(lookups_, is_over);
  std::erase_if(holders_, is_over);
  std::erase_if(wanted, [&](const ObjectId& id) { return lookups_.contains(id); });
  if (wanted.empty()) return;
  ++serial_;
  for (const ObjectId& id : wanted) lookups_[id] = serial_;
  for (auto& [rank, agent] : agents_) ask(agent, {wanted.begin(), wanted.end()});
}

std::uint64_t Tracker::last_answered_lookup() const {
  std::uint64_t serial = serial_;
  for (const auto& [rank, agent] : agents_) {
    if (agent.may_return()) serial = std::min(serial, agent.answered);
  }
  return serial;
}

void Tracker::replan() {
  replan_is_due_ = false;
  replan_.cancel();
  replanned_at_ = context_.loop.now();
  std::erase_if(swarms_, [](const auto& item) { return item.second.is_empty(); });
  look_up();
  if (!settled_) return;

  const std::uint64_t answered = last_answered_lookup();
  Swarm::Duties duties;
  for (auto& [id, swarm] : swarms_) {
    swarm.replan(replanned_at_, std::ranges::all_of(swarm.objects(), [&](const ObjectId& object) {
                   return lookups_.at(object) <= answered;
                 }));
    swarm.add_duties(duties);
  }
  for (const auto& [rank, agent] : agents_) send_duties(rank, std::move(duties[rank]));
  // One that has a route now has left its earlier upstreams.
  const auto has_routes = [](const msg::SwarmDuties::Object& duty) { return !duty.routes.empty(); };
  for (auto& [rank, agent] : agents_) {
    std::erase_if(agent.takers, [&](const auto& taker) {
      const auto& own = agents_.at(taker.first).duties;
      return taker.second != replanned_at_ && own && std::ranges::any_of(own->objects, has_routes);
    });
  }
}

void Tracker::send_duties(Rank rank, msg::SwarmDuties duties) {
  TrackedAgent& agent = agents_.at(rank);
  duties.rank = rank;
  if (duties == agent.duties) return;
  std::set<Rank> upstreams;
  for (const msg::SwarmDuties::Object& duty : duties.objects) {
    for (const Route& route : duty.routes) upstreams.insert(route.upstream);
  }
  for (const Rank upstream : upstreams)
    agent.connection->send(0, msg::Neighbour{upstream, agents_.at(upstream).peer});
  agent.connection->send(0, agent.duties.emplace(std::move(duties)));
}

}  // namespace weightcast
