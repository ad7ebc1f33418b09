#include "coordinator/share_scheduler.h"

#include <algorithm>
#include <ranges>

#include "base/fail.h"

namespace weightcast {

ShareScheduler::ShareScheduler(TransferState& state, RouteController& controller, Terms terms,
                               bool spares_uplinks)
    : state_(state),
      controller_(controller),
      terms_(std::move(terms)),
      shares_(terms_.layout->chunk_count(), terms_.indivisible) {
  for (const EntryId entry : terms_.hashed) checkers_[entry] = kUnassigned;
  if (!spares_uplinks) trial_.give_up();
}

void ShareScheduler::on_resumed(Rank rank, const msg::Resume& resume) {
  // A member that has since been lost may have dropped a source.
  check_all_files();
  if (resume.seal && resume.seal->content) {
    content_ = resume.seal->content;
    was_sealed_ = true;
  }
  for (const EntryId entry : from_runs(resume.checks, terms_.layout->manifest().size())) {
    const auto check = checkers_.find(entry);
    if (check == checkers_.end() || check->second != kUnassigned) continue;
    check->second = rank;
    checking_.insert(rank);
  }
}

void ShareScheduler::tick() {
  if (!trial_.only_gateways() || relays_.empty()) return;
  std::uint64_t held = 0;
  for (const Rank rank : relays_) held += state_.members[rank].counters.verified;
  trial_.tick(held / relays_.size());
}

// Chunks that matched the old reference origin and chunks that match the new one may not belong
// together.
void ShareScheduler::check_all_files() {
  if (!terms_.replicated || std::exchange(reference_lost_, true)) return;
  for (EntryId entry = 0; entry < terms_.layout->manifest().size(); ++entry) {
    if (terms_.layout->chunks_of(entry).count > 1) checkers_.try_emplace(entry, kUnassigned);
  }
}

void ShareScheduler::on_message(Rank rank, const Message& message) {
  if (!state_.members[rank].is_writing()) return;
  const ChunkId chunks = terms_.layout->chunk_count();
  if (const auto* inventory = std::get_if<msg::Inventory>(&message)) {
    inventoried_.insert(rank);
    cut_off_.erase(rank);
    if (inventory->fetches || !inventory->chunks.empty()) able_.insert(rank);
    shares_.on_inventory(rank, inventory->chunks, inventory->fetches);
  } else if (const auto* ask = std::get_if<msg::Ask>(&message)) {
    if (!shares_.on_ask(rank, ask->chunks)) return;
  } else if (const auto* given = std::get_if<msg::GiveBack>(&message)) {
    shares_.on_given_back(rank, from_runs(given->chunks, chunks));
    if (!given->chunks.empty()) trial_.give_up();
    return;  // the reason may be right behind it
  } else if (const auto* dropped = std::get_if<msg::Dropped>(&message)) {
    on_dropped(rank, *dropped);
  } else if (const auto* verified = std::get_if<msg::Verified>(&message)) {
    on_verified(rank, *verified);
  }
  send_shares();
}

void ShareScheduler::on_dropped(Rank rank, const msg::Dropped& dropped) {
  if (!error_ || error_->code != ErrorCode::source_changed) error_ = dropped.error;
  if (dropped.last) {
    able_.erase(rank);
    cut_off_.insert(rank);
    shares_.on_unable(rank);
  }
  if (dropped.was_reference) check_all_files();
  assign_checks();
  send_shares();
  if (!reported_.emplace(dropped.source, dropped.error.code).second) return;
  state_.context.log(LogLevel::warning,
                     dropped.error.host + ": " + dropped_line(dropped.source, dropped.error));
}

void ShareScheduler::on_verified(Rank rank, const msg::Verified& verified) {
  if (!content_) content_ = verified.content;
  if (verified.content != content_)
    throw Failure(on_host(divergence_error(), state_.roster[rank].host));
  for (const EntryId entry : from_runs(verified.entries, terms_.layout->manifest().size())) {
    // One that is cut off passes what it cannot compare, so its word counts only as a last resort.
    const auto check = checkers_.find(entry);
    if (check != checkers_.end() && (check->second == rank || !cut_off_.contains(rank)))
      checkers_.erase(check);
  }
}

void ShareScheduler::follow_plan() {
  std::erase_if(inventoried_, [&](Rank rank) {
    if (state_.members[rank].is_writing()) return false;
    shares_.forget(rank);
    return true;
  });
  // If such a member comes back, it is a new process, which has not heard of its checks.
  std::erase_if(checking_, [&](Rank rank) {
    if (state_.members[rank].is_writing()) return false;
    std::ranges::replace(checkers_ | std::views::values, rank, kUnassigned);
    return true;
  });
  const std::vector<Rank> relays = controller_.relays();
  const bool changed = std::exchange(relays_, relays) != relays;
  shares_.set_relays(relays);
  shares_.prefer(trial_.only_gateways() ? controller_.gateways() : std::set<Rank>());
  if (changed) assign_checks();
  send_shares();
}

void ShareScheduler::assign_checks() {
  if (relays_.empty()) return;
  // Any relay can take a hash, but a comparison needs a source.
  std::vector<Rank> hashers = relays_;
  // One that came late gets the start of a file last, and all would wait for its check.
  std::erase_if(hashers, [&](Rank rank) { return controller_.placement(rank).catches_up; });
  if (hashers.empty()) hashers = relays_;
  std::ranges::sort(hashers);
  std::vector<Rank> comparers;
  std::ranges::set_difference(hashers, cut_off_, std::back_inserter(comparers));
  if (comparers.empty()) comparers = hashers;
  std::map<Rank, std::vector<EntryId>> assigned;
  std::size_t turn = 0;
  for (auto& [entry, checker] : checkers_) {
    const auto& fit = std::ranges::binary_search(terms_.hashed, entry) ? hashers : comparers;
    if (std::ranges::binary_search(fit, checker)) continue;
    checker = fit[turn++ % fit.size()];
    checking_.insert(checker);
    assigned[checker].push_back(entry);
  }
  for (const auto& [rank, entries] : assigned) state_.send(rank, msg::Check{to_runs(entries)});
}

void ShareScheduler::send_shares() {
  for (const Shares::Order& order : shares_.take_orders()) {
    if (order.release) {
      state_.send(order.rank, msg::Release{});
    } else {
      state_.send(order.rank, msg::Share{to_runs(order.chunks), order.left});
    }
  }
  const auto chunk = shares_.stranded();
  if (!chunk) return;
  bool may_be_supplied = false;
  for (Rank rank = 0; rank < state_.members.size(); ++rank) {
    const MemberState& member = state_.members[rank];
    if (member.may_return > Seconds(0) && (able_.contains(rank) || member.connected()))
      may_be_supplied = true;
    if (!member.is_writing() || std::ranges::count(relays_, rank) > 0 ||
        !shares_.could_help(rank, *chunk))
      continue;
    controller_.depend_on(rank);
    may_be_supplied = true;
  }
  if (!may_be_supplied) fail_stranded(*chunk);
}

void ShareScheduler::fail_stranded(ChunkId chunk) const {
  const Extent extent = terms_.layout->extent(chunk);
  const std::string& path = terms_.layout->manifest()[extent.entry].path;
  for (const Rank rank : able_) {
    std::optional<Error> loss = state_.members[rank].report.error;
    if (!loss || (error_ && error_->code == ErrorCode::source_changed)) continue;
    loss->cause += ", and no other member can fetch " + path;
    throw Failure(*loss);
  }
  if (error_) throw Failure(*error_);
  for (const MemberState& member : state_.members) {
    if (member.report.error) throw Failure(*member.report.error);
  }
  fail_at(ErrorCode::source, path,
          fmt::format("no member is assigned the bytes from offset {}", extent.offset),
          "give them to one peer's byteRanges");
}

}  // namespace weightcast
