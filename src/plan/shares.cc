#include "plan/shares.h"

#include <algorithm>
#include <set>
#include <utility>

namespace weightcast {

Shares::Shares(ChunkId chunks, bool indivisible)
    : indivisible_(indivisible), keepers_(chunks, kNobody), unkept_(chunks) {}

void Shares::set_relays(const std::vector<Rank>& relays) {
  if (relays == relays_) return;
  const std::set<Rank> staying(relays.begin(), relays.end());
  const auto stays = [&](Rank rank) { return staying.contains(rank); };
  std::map<Rank, Rank> heirs;
  for (auto old = relays_.begin(); old != relays_.end(); ++old) {
    if (stays(*old)) continue;
    auto next = std::find_if(old, relays_.end(), stays);
    if (next == relays_.end()) next = std::ranges::find_if(relays_, stays);
    heirs[*old] = next == relays_.end() ? kNobody : *next;
    orders_.push_back({.rank = *old, .release = true});
    if (members_.contains(*old)) members_[*old].enlisted = false;
  }
  relays_ = relays;
  stocks_unclaimed_ = true;
  if (heirs.empty()) return;

  std::vector<std::pair<ChunkId, Rank>> orphans;
  for (ChunkId chunk = 0; chunk < keepers_.size(); ++chunk) {
    const auto heir = heirs.find(keepers_[chunk]);
    if (heir == heirs.end()) continue;
    orphans.emplace_back(chunk, heir->second);
    free(chunk);
  }
  claim_stocks();
  std::map<Rank, ChunkList> inherited;
  for (const auto& [chunk, heir] : orphans) {
    if (keepers_[chunk] != kNobody || !members_.contains(heir)) continue;
    keepers_[chunk] = heir;
    --unkept_;
    inherited[heir].push_back(chunk);
  }
  for (auto& [heir, chunks] : inherited)
    orders_.push_back({.rank = heir, .chunks = std::move(chunks)});
}

void Shares::on_stock(Rank rank, Runs stock, bool fetches) {
  members_[rank] = {.stock = std::move(stock), .fetches = fetches};
  stocks_unclaimed_ = true;
}

void Shares::on_ask(Rank rank, std::uint32_t count) {
  if (members_.contains(rank)) members_[rank].asked = count;
}

void Shares::on_given_back(Rank rank, const ChunkList& chunks) {
  if (!members_.contains(rank)) return;
  Member& member = members_[rank];
  member.asked = 0;
  member.enlisted = false;
  if (!member.stock.empty()) {
    const std::set<ChunkId> lacking(chunks.begin(), chunks.end());
    ChunkList stock = from_runs(member.stock, keepers_.size());
    std::erase_if(stock, [&](ChunkId chunk) { return lacking.contains(chunk); });
    member.stock = to_runs(stock);
  }
  for (const ChunkId chunk : chunks) {
    if (keepers_[chunk] == rank) free(chunk);
  }
  stocks_unclaimed_ = true;
}

void Shares::on_unable(Rank rank) {
  if (!members_.contains(rank)) return;
  Member& member = members_[rank];
  member = {.stock = std::move(member.stock)};
}

void Shares::forget(Rank rank) {
  members_.erase(rank);
  std::vector<Rank> others = relays_;
  std::erase(others, rank);
  set_relays(others);
}

void Shares::free(ChunkId chunk) {
  keepers_[chunk] = kNobody;
  first_unkept_ = std::min(first_unkept_, chunk);
  ++unkept_;
}

bool Shares::all_relays_are_ready() const {
  return std::ranges::all_of(relays_, [&](Rank rank) { return members_.contains(rank); });
}

std::vector<Shares::Order> Shares::take_orders() {
  if (unkept_ > 0 && all_relays_are_ready()) {
    if (std::exchange(stocks_unclaimed_, false)) claim_stocks();
    answer_asks();
  }
  return std::exchange(orders_, {});
}

void Shares::claim_stocks() {
  for (const Rank rank : relays_) {
    if (unkept_ == 0 || !members_.contains(rank)) continue;
    ChunkList claimed = from_runs(members_[rank].stock, keepers_.size());
    std::erase_if(claimed, [&](ChunkId chunk) {
      if (keepers_[chunk] != kNobody) return true;
      keepers_[chunk] = rank;
      --unkept_;
      return false;
    });
    if (!claimed.empty()) orders_.push_back({.rank = rank, .chunks = std::move(claimed)});
  }
}

// The lowest chunks go first, so that a serial hash of each file can keep up with them.
void Shares::answer_asks() {
  std::size_t able = 0;
  std::size_t enlisted = 0;
  for (const Rank rank : relays_) {
    if (members_[rank].fetches) ++able;
    if (members_[rank].enlisted) ++enlisted;
  }
  const std::size_t fetchers = std::clamp<std::size_t>(able, 1, kMostFetchers);
  const std::size_t fair = (unkept_ + fetchers - 1) / fetchers;
  for (const Rank rank : relays_) {
    Member& member = members_[rank];
    if (unkept_ == 0) return;
    if (!member.fetches || member.asked == 0 || (!member.enlisted && enlisted >= kMostFetchers))
      continue;
    if (!std::exchange(member.enlisted, true)) ++enlisted;
    const std::size_t count =
        indivisible_ ? unkept_ : std::min({std::size_t{member.asked}, fair, unkept_});
    member.asked = 0;
    Order& order = orders_.emplace_back(Order{.rank = rank});
    for (; order.chunks.size() < count; ++first_unkept_) {
      if (keepers_[first_unkept_] != kNobody) continue;
      keepers_[first_unkept_] = rank;
      order.chunks.push_back(first_unkept_);
    }
    unkept_ -= count;
    order.left = static_cast<std::uint32_t>(unkept_ / fetchers);
  }
}

std::optional<ChunkId> Shares::stranded() const {
  if (unkept_ == 0 || stocks_unclaimed_ || relays_.empty() || !all_relays_are_ready() ||
      std::ranges::any_of(relays_, [&](Rank rank) { return members_.at(rank).fetches; })) {
    return std::nullopt;
  }
  return static_cast<ChunkId>(std::find(keepers_.begin() + first_unkept_, keepers_.end(), kNobody) -
                              keepers_.begin());
}

bool Shares::could_help(Rank rank, ChunkId chunk) const {
  const auto found = members_.find(rank);
  return found == members_.end() || found->second.fetches ||
         std::ranges::any_of(found->second.stock, [&](Run run) {
           return chunk >= run.first && chunk - run.first < run.count;
         });
}

}  // namespace weightcast
