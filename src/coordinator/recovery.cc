#include "coordinator/recovery.h"

#include <algorithm>

namespace weightcast {
namespace {

constexpr int kLongestSilenceOfDonor = 30;  // in ticks

}  // namespace

Recovery::Recovery(TransferState& state, Task wake)
    : state_(state), wake_(std::move(wake)), lull_(state.context.loop) {
  for (const Peer& peer : state.roster) farthest_ = std::max(farthest_, peer.round_trip);
  await_lull();
}

// Those that rejoin later are taken in then, so this need not be enough for all.
void Recovery::await_lull() {
  constexpr Seconds kLull{0.06};
  constexpr int kRoundTripsToRejoin = 5;
  lull_.after(kLull + (kRoundTripsToRejoin * farthest_), [this, wake = wake_] {
    is_settled_ = true;
    wake();
  });
}

void Recovery::on_resume(Rank rank, const msg::Resume& resume) {
  resumes_[rank] = resume;
  await_lull();
}

void Recovery::on_lost(Rank rank) {
  resumes_.erase(rank);
  if (donor_ == rank) donor_.reset();
}

bool Recovery::on_message(Rank rank, const Message& message) {
  if (!is_one_of<msg::Entries, msg::Pins, msg::Reached, msg::Roles, msg::PlanRecord, msg::Preamble>(
          message))
    return false;
  if (donor_ != rank) return true;
  ticks_of_donor_ = 0;
  pages_.push_back(message);
  return true;
}

void Recovery::tick() {
  if (!donor_ || ++ticks_of_donor_ <= kLongestSilenceOfDonor) return;
  passed_over_.insert(*donor_);
  donor_.reset();
}

// Two sides of a partition may each have made a plan. The one that more members hold saves more.
std::optional<Rank> Recovery::choose_donor() const {
  std::map<std::uint64_t, std::vector<Rank>> holders;
  for (const auto& [rank, resume] : resumes_) {
    if (resume.plan && !passed_over_.contains(rank)) holders[*resume.plan].push_back(rank);
  }
  if (holders.empty()) return std::nullopt;
  const std::vector<Rank>& most = std::ranges::max_element(holders, {}, [](const auto& item) {
                                    return item.second.size();
                                  })->second;
  return std::ranges::count(most, state_.context.rank) > 0 ? state_.context.rank : most.front();
}

bool Recovery::advance() {
  if (donor_) return !pages_.empty() && std::holds_alternative<msg::Preamble>(pages_.back());
  const auto& takeover = state_.group.takeover();
  if (!is_settled_ && std::ranges::any_of(state_.group.expected(), [&](Rank rank) {
        return !takeover || rank != takeover->former;
      }))
    return false;
  pages_.clear();
  ticks_of_donor_ = 0;
  donor_ = choose_donor();
  if (donor_) state_.send(*donor_, msg::WantPlan{});
  return !donor_;
}

std::optional<TransferPlan> Recovery::take_plan() {
  if (pages_.empty()) return std::nullopt;
  const auto& preamble = expect<msg::Preamble>(pages_.back());
  const auto& record = expect<msg::PlanRecord>(pages_[std::max<std::size_t>(pages_.size(), 2) - 2]);
  TransferPlan plan{.id = preamble.plan,
                    .mark = record.mark,
                    .has_deltas = preamble.base.has_value(),
                    .starts = std::vector<msg::Start>(state_.members.size()),
                    .sentinels = record.sentinels};
  state_.terms = record.terms;
  state_.files = record.files;
  state_.bytes = record.bytes;
  state_.destination = record.destination;

  Rank rank = 0;
  CatalogReader reader;
  std::optional<Catalog> catalog;
  for (const Message& page : pages_) {
    plan.manifest.push_back(make_frame(state_.id, page));
    if (const auto* roles = std::get_if<msg::Roles>(&page)) {
      if (rank + roles->page.size() > plan.starts.size()) fail_unexpected_message();
      for (const msg::Role& role : roles->page) assume_role(state_, plan, rank++, role);
    } else if (record.terms.operation == Operation::pull &&
               is_one_of<msg::Entries, msg::Pins>(page)) {
      catalog = reader.take(page);
    }
  }
  if (rank != plan.starts.size()) fail_unexpected_message();
  plan.granularity = plan.starts.front().granularity;
  if (catalog) {
    state_.revision = catalog->revision;
    plan.pull = terms_of_pull(std::move(*catalog), plan.granularity, preamble.cuts);
  }
  pages_.clear();
  return plan;
}

}  // namespace weightcast
