#include "plan/shares.h"

#include <algorithm>
#include <set>
#include <utility>

namespace weightcast {

Shares::Shares(ChunkId chunks, bool indivisible)
    : indivisible_(indivisible), assignees_(chunks, kNobody), unassigned_(chunks) {}

void Shares::set_relays(const std::vector<Rank>& relays) {
  if (relays == relays_) return;
  const std::set<Rank> staying(relays.begin(), relays.end());
  const auto stays = [&](Rank rank) { return staying.contains(rank); };
  std::map<Rank, Rank> successors;
  for (auto old = relays_.begin(); old != relays_.end(); ++old) {
    if (stays(*old)) continue;
    auto next = std::find_if(old, relays_.end(), stays);
    if (next == relays_.end()) next = std::ranges::find_if(relays_, stays);
    successors[*old] = next == relays_.end() ? kNobody : *next;
    orders_.push_back({.rank = *old, .release = true});
    if (members_.contains(*old)) members_[*old].enlisted = false;
  }
  relays_ = relays;
  ready_relays_ = 0;
  inventories_unclaimed_ = true;
  if (successors.empty()) return;

  std::vector<std::pair<ChunkId, Rank>> orphans;
  for (ChunkId chunk = 0; chunk < assignees_.size(); ++chunk) {
    const auto successor = successors.find(assignees_[chunk]);
    if (successor == successors.end()) continue;
    orphans.emplace_back(chunk, successor->second);
    free(chunk);
  }
  claim_inventories();
  std::map<Rank, ChunkList> inherited;
  for (const auto& [chunk, successor] : orphans) {
    if (assignees_[chunk] != kNobody || !members_.contains(successor)) continue;
    assignees_[chunk] = successor;
    --unassigned_;
    inherited[successor].push_back(chunk);
  }
  for (auto& [successor, chunks] : inherited)
    orders_.push_back({.rank = successor, .chunks = std::move(chunks)});
}

void Shares::on_inventory(Rank rank, Runs inventory, bool fetches) {
  members_[rank] = {.inventory = std::move(inventory), .fetches = fetches};
  inventories_unclaimed_ = true;
}

bool Shares::on_ask(Rank rank, std::uint32_t count) {
  if (!members_.contains(rank)) return false;
  members_[rank].asked = count;
  return members_[rank].enlisted || preferred_.contains(rank) || enlisted_ < kMostFetchers;
}

void Shares::on_given_back(Rank rank, const ChunkList& chunks) {
  if (!members_.contains(rank)) return;
  Member& member = members_[rank];
  member.asked = 0;
  if (std::exchange(member.enlisted, false)) enlisted_ = 0;
  if (!member.inventory.empty()) {
    const std::set<ChunkId> lacking(chunks.begin(), chunks.end());
    ChunkList inventory = from_runs(member.inventory, assignees_.size());
    std::erase_if(inventory, [&](ChunkId chunk) { return lacking.contains(chunk); });
    member.inventory = to_runs(inventory);
  }
  for (const ChunkId chunk : chunks) {
    if (assignees_[chunk] == rank) free(chunk);
  }
  inventories_unclaimed_ = true;
}

void Shares::on_unable(Rank rank) {
  if (!members_.contains(rank)) return;
  Member& member = members_[rank];
  member = {.inventory = std::move(member.inventory)};
}

void Shares::forget(Rank rank) {
  members_.erase(rank);
  std::vector<Rank> others = relays_;
  std::erase(others, rank);
  set_relays(others);
}

void Shares::free(ChunkId chunk) {
  assignees_[chunk] = kNobody;
  first_unassigned_ = std::min(first_unassigned_, chunk);
  ++unassigned_;
}

bool Shares::all_relays_are_ready() const {
  while (ready_relays_ < relays_.size() && members_.contains(relays_[ready_relays_]))
    ++ready_relays_;
  return ready_relays_ == relays_.size();
}

std::vector<Shares::Order> Shares::take_orders() {
  if (unassigned_ > 0 && all_relays_are_ready()) {
    if (std::exchange(inventories_unclaimed_, false)) claim_inventories();
    answer_asks();
  }
  return std::exchange(orders_, {});
}

void Shares::claim_inventories() {
  for (const Rank rank : relays_) {
    if (unassigned_ == 0 || !members_.contains(rank)) continue;
    ChunkList claimed = from_runs(members_[rank].inventory, assignees_.size());
    std::erase_if(claimed, [&](ChunkId chunk) {
      if (assignees_[chunk] != kNobody) return true;
      assignees_[chunk] = rank;
      --unassigned_;
      return false;
    });
    if (!claimed.empty()) orders_.push_back({.rank = rank, .chunks = std::move(claimed)});
  }
}

// The lowest chunks go first, so that a serial hash of each file can keep up with them.
void Shares::answer_asks() {
  std::vector<Rank> chosen;
  std::ranges::copy_if(preferred_, std::back_inserter(chosen), [&](Rank rank) {
    return members_.contains(rank) && members_[rank].fetches;
  });
  const std::vector<Rank>& candidates = chosen.empty() ? relays_ : chosen;
  std::size_t able = 0;
  enlisted_ = 0;
  for (const Rank rank : candidates) {
    if (members_[rank].fetches) ++able;
    if (members_[rank].enlisted) ++enlisted_;
  }
  const std::size_t fetchers = std::clamp<std::size_t>(able, 1, kMostFetchers);
  const std::size_t fair = (unassigned_ + fetchers - 1) / fetchers;
  for (const Rank rank : candidates) {
    Member& member = members_[rank];
    if (unassigned_ == 0) return;
    if (!member.fetches || member.asked == 0 || (!member.enlisted && enlisted_ >= kMostFetchers))
      continue;
    if (!std::exchange(member.enlisted, true)) ++enlisted_;
    const std::size_t count =
        indivisible_ ? unassigned_ : std::min({std::size_t{member.asked}, fair, unassigned_});
    member.asked = 0;
    Order& order = orders_.emplace_back(Order{.rank = rank});
    for (; order.chunks.size() < count; ++first_unassigned_) {
      if (assignees_[first_unassigned_] != kNobody) continue;
      assignees_[first_unassigned_] = rank;
      order.chunks.push_back(first_unassigned_);
    }
    unassigned_ -= count;
    order.left = static_cast<std::uint32_t>(unassigned_ / fetchers);
  }
}

std::optional<ChunkId> Shares::stranded() const {
  if (unassigned_ == 0 || inventories_unclaimed_ || relays_.empty() || !all_relays_are_ready() ||
      std::ranges::any_of(relays_, [&](Rank rank) { return members_.at(rank).fetches; })) {
    return std::nullopt;
  }
  return static_cast<ChunkId>(
      std::find(assignees_.begin() + first_unassigned_, assignees_.end(), kNobody) -
      assignees_.begin());
}

bool Shares::could_help(Rank rank, ChunkId chunk) const {
  const auto found = members_.find(rank);
  return found == members_.end() || found->second.fetches ||
         std::ranges::any_of(found->second.inventory, [&](Run run) {
           return chunk >= run.first && chunk - run.first < run.count;
         });
}

}  // namespace weightcast
