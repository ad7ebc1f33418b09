#include "live/cohort.h"

#include <algorithm>

#include "live/tensor_table.h"

namespace weightcast {

Cohort::~Cohort() {
  for (auto& [rank, node] : nodes_) {
    if (node.fetching == terms.id) node.fetching = 0;
  }
}

void Cohort::add(Rank rank) {
  nodes_.at(rank).fetching = terms.id;
  members_.insert(rank);
  needs_new_plan_ = true;
}

void Cohort::remove(Rank rank) {
  if (rank == owner_) owner_.reset();
  if (members_.erase(rank) == 0) return;
  if (fetches(rank)) nodes_.at(rank).fetching = 0;
  if (plan_ && !plan_->remove(rank)) needs_new_plan_ = true;
}

bool Cohort::is_moving() const {
  return std::ranges::any_of(members_,
                             [&](Rank rank) { return fetches(rank) && nodes_.at(rank).answers(); });
}

void Cohort::on_heartbeat(Rank rank, const Heartbeat& heartbeat) {
  if (plan_) plan_->on_heartbeat(rank, heartbeat);
}

void Cohort::tick() {
  if (!plan_) return;
  plan_->tick([&](Rank rank) {
    return !fetches(rank) && std::ranges::count(nodes_.at(rank).duties.transfers, terms.id,
                                                &msg::Duties::Transfer::id) == 0;
  });
}

bool Cohort::can_own(Rank rank) const {
  const LiveNode& node = nodes_.at(rank);
  return node.is_usable() && node.covers(terms.selection) && node.held.contains(terms.version);
}

// Deltas matter most, and then that the trainer is spared.
std::optional<Rank> Cohort::choose_owner() const {
  std::set<Rank> unreachable;
  const LiveNode* first = nullptr;
  for (const Rank rank : members_) {
    if (!fetches(rank)) continue;
    const LiveNode& node = nodes_.at(rank);
    unreachable.insert(node.unreachable.begin(), node.unreachable.end());
    if (first == nullptr) first = &node;
  }
  std::vector<Rank> able;
  for (const auto& [rank, node] : nodes_) {
    if (first != nullptr && can_own(rank)) able.push_back(rank);
  }
  if (able.empty()) return std::nullopt;
  return std::ranges::max(able, {}, [&](Rank rank) {
    const LiveNode& node = nodes_.at(rank);
    return std::tuple(!unreachable.contains(rank), node.held.contains(terms.base), rank != 0,
                      node.relays(), rank == owner_, node.nearness_to(*first),
                      -std::ssize(node.duties.transfers));
  });
}

bool Cohort::replan(Clock::time_point now) {
  std::vector<Rank> gone;
  bool has_work = false;
  for (const Rank rank : members_) {
    LiveNode& node = nodes_.at(rank);
    if (fetches(rank) && node.newest() >= terms.version) {
      node.fetching = 0;
      on_heartbeat(rank, {.assembled = true});
    }
    if (!fetches(rank) && !node.held.contains(terms.version)) gone.push_back(rank);
    has_work = has_work || fetches(rank);
  }
  if (plan_)
    plan_->remember(now,
                    [&](Rank rank) { return nodes_.at(rank).fetching != 0 && !fetches(rank); });
  if (!has_work) return false;
  for (const Rank rank : gone) remove(rank);

  const auto is_cut_off = [&, owner = owner_.value_or(0)](Rank rank) {
    return fetches(rank) && plan_->is_cut_off(rank, owner);
  };
  const bool must_change = std::exchange(needs_new_plan_, false) || !owner_ || !can_own(*owner_);
  if (must_change || std::ranges::any_of(members_, is_cut_off)) {
    const std::optional<Rank> owner = choose_owner();
    if (!owner) return false;
    if (must_change || owner != owner_) start_plan(*owner, now);
  }
  plan_->update();
  return true;
}

void Cohort::start_plan(Rank owner, Clock::time_point now) {
  std::erase_if(members_, [&](Rank rank) { return !fetches(rank); });
  owner_ = owner;
  RelayPlan::Terms planned{
      owner, {members_.begin(), members_.end()}, {}, terms.bytes, kLiveChunkBytes};
  for (const Rank rank : members_) {
    if (nodes_.at(rank).selection != terms.selection) planned.take_part.insert(rank);
  }
  const auto find = [this](Rank rank) {
    const auto found = nodes_.find(rank);
    return found == nodes_.end() ? nullptr : &found->second;
  };
  plan_ = std::make_unique<RelayPlan>(find, planned, now);
}

void Cohort::add_duties(std::map<Rank, msg::Duties>& duties) const {
  std::map<Rank, std::vector<Route>> involved;
  for (const Rank rank : members_) {
    if (!fetches(rank)) continue;
    for (const Route& route : involved[rank] = plan_->routes(rank))
      involved.try_emplace(route.upstream);
  }
  for (auto& [rank, routes] : involved)
    duties[rank].transfers.push_back({terms.id, terms.version, terms.base, std::move(routes)});
}

}  // namespace weightcast
