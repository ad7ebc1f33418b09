#include "coordinator/lister_election.h"

namespace weightcast {

bool ListerElection::concerns(const Message& message) {
  return std::holds_alternative<msg::Entries>(message) ||
         std::holds_alternative<msg::Pins>(message) ||
         std::holds_alternative<msg::Refusal>(message);
}

bool ListerElection::ends_with(const Message& message) {
  const auto* pins = std::get_if<msg::Pins>(&message);
  return pins == nullptr ? std::holds_alternative<msg::Refusal>(message) : pins->last;
}

void ListerElection::on_message(Rank rank, const Message& message) {
  const auto asked = asked_.find(rank);
  if (asked == asked_.end()) return;
  if (const auto* refusal = std::get_if<msg::Refusal>(&message)) {
    if (refusal->general) throw Failure(refusal->error);
    state_.context.debug("{}", refusal->error.message());
    // What the origin said counts for more than that someone did not reach it.
    if (!error_ ||
        (error_->code == ErrorCode::network && refusal->error.code != ErrorCode::network))
      error_ = refusal->error;
    on_lost(rank);
  } else if (auto catalog = asked->second.take(message)) {
    catalog_ = std::move(*catalog);
    lister_ = rank;
    asked_.clear();
  }
}

void ListerElection::on_lost(Rank rank) {
  if (asked_.erase(rank) > 0 && asked_.empty()) ask_more();
}

void ListerElection::ask_more() {
  for (; next_ < state_.members.size() && asked_.size() < wave_; ++next_) {
    if (!state_.members[next_].active()) continue;
    asked_[next_];
    state_.send(next_, msg::List{});
  }
  wave_ *= 4;
  if (asked_.empty())
    throw Failure(error_.value_or(state_.members.front().report.error.value_or(Error{})));
}

void ListerElection::update(std::map<Rank, int>& awaited) const {
  std::erase_if(awaited, [&](const auto& item) { return !asked_.contains(item.first); });
  for (const auto& [rank, reader] : asked_) awaited[rank];
}

}  // namespace weightcast
