#include "live/live_coordinator.h"

#include <algorithm>
#include <ranges>

#include "core/limits.h"

namespace weightcast {
namespace {

// A plan takes time for each node, so in a large fleet one plan answers many events.
constexpr Seconds kBetweenPlansPerNode{50e-6};
constexpr int kRestAfterError = 10;  // ticks
// A node's stream is lost with the worker that runs it, and another worker soon takes it up.
constexpr Seconds kTimeToReturn{3};
// That a node keeps in case one that is behind wants a delta against them.
constexpr std::size_t kMostSpareVersions = 3;

}  // namespace

LiveCoordinator::LiveCoordinator(const Context& context, std::uint64_t run,
                                 std::unique_ptr<Connection> own, Task on_change)
    : context_(context),
      run_(run),
      on_change_(std::move(on_change)),
      replan_(context.loop),
      ticker_(context.loop) {
  accept(std::move(own));
  ticker_.every(kHeartbeatPeriod, [this] { tick(); });
}

void LiveCoordinator::accept(std::unique_ptr<Connection> connection) {
  if (nodes_.size() == limits::kMembers) return;
  Rank rank = 0;
  while (nodes_.contains(rank)) ++rank;
  nodes_[rank].connection = std::move(connection);
  nodes_[rank].connection->start({std::bind_front(&LiveCoordinator::on_message, this, rank),
                                  std::bind_front(&LiveCoordinator::on_lost, this, rank)});
}

void LiveCoordinator::publish(const VersionInfo& info, std::shared_ptr<const TensorTable> table) {
  published_[info.id.sequence] = {info, std::move(table)};
  nodes_.at(0).held.insert(info.id.sequence);
  replan_soon();
}

void LiveCoordinator::close() {
  for (const auto& [rank, node] : nodes_) node.connection->send(0, msg::Closed{});
}

void LiveCoordinator::on_message(Rank rank, const Envelope& envelope) {
  LiveNode& node = nodes_.at(rank);
  if (!node.answers()) replan_soon();
  node.unanswered = 0;
  if (!node.subscribed) {
    const auto& request = expect<msg::Subscribe>(envelope.message);
    node.subscribed = true;
    node.peer = request.peer;
    node.selection = request.selection;
    if (request.newest.run == run_) node.held.insert(request.newest.sequence);
    node.connection->send(0, msg::Subscribed{run_, rank});
    if (rank != 0) context_.debug("{} has subscribed", node.peer.host);
    replan_soon();
  } else if (const auto* call = std::get_if<msg::CallBack>(&envelope.message)) {
    const auto upstream = nodes_.find(call->peer);
    if (upstream == nodes_.end() || !upstream->second.subscribed) return;
    upstream->second.connection->send(0, msg::Neighbour{rank, node.peer});
    upstream->second.connection->send(envelope.transfer, msg::CallBack{rank, call->link});
  } else {
    on_update(rank, expect<msg::NodeUpdate>(envelope.message));
  }
}

void LiveCoordinator::on_update(Rank rank, const msg::NodeUpdate& update) {
  LiveNode& node = nodes_.at(rank);
  if (update.newest > node.newest() || update.error || update.workers != node.update.workers ||
      update.has_room != node.update.has_room)
    replan_soon();
  if (update.newest > node.newest()) {
    node.held.insert(update.newest);
    node.error.reset();
  }
  for (const auto& [id, heartbeat] : update.transfers) {
    if (const auto cohort = cohorts_.find(id); cohort != cohorts_.end())
      cohort->second.on_heartbeat(rank, heartbeat);
  }
  node.update = update;
  if (!update.error) return;
  if (!std::exchange(node.error, update.error) && rank != 0)
    context_.log(LogLevel::warning, update.error->message());
  node.resting = kRestAfterError;
  for (auto& [id, cohort] : cohorts_) cohort.remove(rank);
}

void LiveCoordinator::on_lost(Rank rank, const Error& error) {
  if (rank == 0) return;  // the publisher is being destroyed
  context_.debug("{} has left: {}", nodes_.at(rank).peer.host, error.cause);
  for (auto& [id, cohort] : cohorts_) cohort.remove(rank);
  if (const Sequence base = nodes_.at(rank).newest(); base != 0)
    bases_of_the_lost_[base] = context_.loop.now();
  nodes_.erase(rank);
  for (auto& [other, node] : nodes_) node.unreachable.erase(rank);
  replan_soon();
}

void LiveCoordinator::tick() {
  const auto expired = std::erase_if(bases_of_the_lost_, [&](const auto& base) {
    return context_.loop.now() - base.second > kTimeToReturn;
  });
  bool is_busy = !cohorts_.empty() || expired > 0;
  for (auto& [rank, node] : nodes_) {
    // One that is relieved of its duties says so, and is then not expected to speak.
    if (!node.duties.transfers.empty() || node.unanswered > 0) ++node.unanswered;
    is_busy = is_busy || node.resting == 1;
    node.resting = std::max(node.resting - 1, 0);
  }
  for (auto& [id, cohort] : cohorts_) cohort.tick();
  if (is_busy) replan();
}

void LiveCoordinator::replan_soon() {
  if (std::exchange(replan_is_due_, true)) return;
  const Seconds pause = static_cast<double>(nodes_.size()) * kBetweenPlansPerNode;
  replan_.after(pause - std::min<Seconds>(pause, context_.loop.now() - replanned_at_),
                [this] { replan(); });
}

void LiveCoordinator::replan_cohorts() {
  for (auto cohort = cohorts_.begin(); cohort != cohorts_.end();)
    cohort = cohort->second.replan(replanned_at_) ? std::next(cohort) : cohorts_.erase(cohort);
}

void LiveCoordinator::replan() {
  replan_is_due_ = false;
  replan_.cancel();
  replanned_at_ = context_.loop.now();
  replan_cohorts();
  // Those that take every tensor go first, since the others can join them.
  std::multimap<std::uint64_t, Rank> idle;
  for (const auto& [rank, node] : nodes_) {
    if (node.is_usable() && node.fetching == 0 && node.newest() < nodes_.at(0).newest())
      idle.emplace(node.selection, rank);
  }
  std::map<std::pair<std::uint64_t, Sequence>, Sequence> targets;
  for (const auto& [selection, rank] : idle) {
    const std::pair kind(selection, nodes_.at(rank).newest());
    if (!targets.contains(kind)) targets[kind] = target_at_peers(kind.first, kind.second);
    assign(rank, targets[kind]);
  }
  if (!idle.empty()) replan_cohorts();

  std::map<Rank, msg::Duties> duties;
  for (const auto& [id, cohort] : cohorts_) cohort.add_duties(duties);
  const std::set<Sequence> in_use = versions_in_use();
  std::set<Sequence> held;
  for (auto& [rank, node] : nodes_) {
    if (node.subscribed) {
      choose_versions(rank, in_use, duties[rank]);
      send_duties(node, std::move(duties[rank]));
    }
    held.insert(node.held.begin(), node.held.end());
  }
  std::erase_if(published_, [&](const auto& version) {
    return !held.contains(version.first) && !in_use.contains(version.first);
  });
  on_change_();
}

// The newest version that a peer can give as a delta against `base`. Or, if the trainer cannot
// either, the newest that any holds. 0 if that is no news.
Sequence LiveCoordinator::target_at_peers(std::uint64_t selection, Sequence base) const {
  std::pair<bool, Sequence> best;
  for (const auto& [rank, node] : nodes_) {
    if (rank != 0 && node.is_usable() && node.covers(selection) && node.newest() > base &&
        published_.contains(node.newest()))
      best = std::max(best, {node.held.contains(base), node.newest()});
  }
  return best.first || !nodes_.at(0).held.contains(base) ? best.second : 0;
}

// A node finishes one version before it starts on another, or a fast trainer would keep it from
// ever having one. Then it joins others that have its base, or takes what its peers have. So only
// the nodes that are furthest ahead take from the trainer.
void LiveCoordinator::assign(Rank rank, Sequence at_peers) {
  const LiveNode& node = nodes_.at(rank);
  const Sequence base = node.newest();
  for (auto& [id, cohort] : std::views::reverse(cohorts_)) {
    const Cohort::Terms& terms = cohort.terms;
    if (terms.base == base && terms.version >= at_peers &&
        (terms.selection == 0 || terms.selection == node.selection) && cohort.is_moving()) {
      cohort.add(rank);
      return;
    }
  }
  const Sequence version = at_peers != 0 ? at_peers : nodes_.at(0).newest();
  const Cohort::Terms terms{++transfers_, version, base, node.selection,
                            published_.at(version).table->layout.manifest().bytes()};
  cohorts_.try_emplace(terms.id, terms, nodes_).first->second.add(rank);
}

// Those against which a subscriber will next want a delta.
std::set<Sequence> LiveCoordinator::versions_in_use() const {
  std::set<Sequence> in_use;
  for (const auto& [base, lost_at] : bases_of_the_lost_) in_use.insert(base);
  for (const auto& [rank, node] : nodes_) {
    if (rank == 0 || !node.subscribed) continue;
    in_use.insert(node.newest());
    if (node.fetching != 0) in_use.insert(cohorts_.at(node.fetching).terms.version);
  }
  return in_use;
}

void LiveCoordinator::choose_versions(Rank rank, const std::set<Sequence>& in_use,
                                      msg::Duties& duties) {
  LiveNode& node = nodes_.at(rank);
  std::set<Sequence> needed{node.newest()};
  for (const msg::Duties::Transfer& transfer : duties.transfers)
    needed.insert({transfer.version, transfer.base});
  // The base of the next delta that the trainer itself sends.
  if (rank == 0 && !in_use.empty()) needed.insert(*in_use.rbegin());
  std::size_t spare = node.update.has_room ? kMostSpareVersions : 0;
  for (const Sequence version : std::views::reverse(node.held)) {
    if (spare > 0 && in_use.contains(version) && needed.insert(version).second) --spare;
  }
  std::erase_if(node.held, [&](Sequence version) { return !needed.contains(version); });
  duties.keep.assign(node.held.begin(), node.held.end());
}

void LiveCoordinator::send_duties(LiveNode& node, msg::Duties duties) {
  if (duties == node.duties) return;
  for (const msg::Duties::Transfer& transfer : duties.transfers) {
    if (transfer.id == node.fetching &&
        std::exchange(node.announced, transfer.version) != transfer.version) {
      const auto& [info, table] = published_.at(transfer.version);
      msg::Announce announce{info};
      if (std::exchange(node.table, info.table) != info.table) announce.items = table->items;
      node.connection->send(0, announce);
    }
    for (const Route& route : transfer.routes)
      node.connection->send(0, msg::Neighbour{route.upstream, nodes_.at(route.upstream).peer});
  }
  node.duties = std::move(duties);
  node.connection->send(0, node.duties);
}

}  // namespace weightcast
