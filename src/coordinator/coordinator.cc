#include "coordinator/coordinator.h"

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {

Coordinator::Coordinator(const Context& context, std::function<void(Rank, Health)> on_presence)
    : context_(context),
      on_presence_(std::move(on_presence)),
      membership_(context,
                  {.on_message = [this](Rank rank,
                                        const Envelope& envelope) { on_message(rank, envelope); },
                   .on_joined =
                       [this](Rank rank) {
                         if (transfer_) transfer_->on_returned(rank);
                         barrier_.on_joined(rank);
                         on_presence_(rank, Health::alive);
                       },
                   .on_lost =
                       [this](Rank rank, const Error& error, bool may_return) {
                         if (transfer_) transfer_->on_lost(rank, error, may_return);
                         barrier_.on_lost(rank, error);
                         on_presence_(rank, may_return ? Health::delayed : Health::dead);
                       },
                   .running_transfer =
                       [this] {
                         return transfer_ && transfer_->takes_latecomers() ? transfer_->id() : 0;
                       }}) {}

std::string Coordinator::awaited() const {
  if (!membership_.formed()) return list_some(membership_.missing()) + " to join";
  if (barrier_.someone_waiting()) return barrier_.awaited();
  return transfer_ && transfer_->takes_latecomers() ? transfer_->awaited() : "";
}

void Coordinator::on_message(Rank rank, const Envelope& envelope) {
  const TransferId current = transfer_ ? transfer_->id() : 0;
  if (envelope.transfer > current) {
    if (envelope.transfer != current + 1) fail_unexpected_message();
    if (transfer_ && !transfer_->over()) {
      const Error ahead = make_error(
          ErrorCode::mismatch,
          fmt::format("rank {} began its next call while the others are in one that it missed",
                      rank),
          "start the group again, with a longer --join-timeout");
      membership_.send(rank, make_frame(0, msg::Farewell{on_host(ahead, context_.self.host)}));
      return;
    }
    in_transfer_ = rank;
    transfer_ = std::make_unique<TransferCoordinator>(context_, envelope.transfer, membership_);
  }
  if (const auto* entry = std::get_if<msg::BarrierEntry>(&envelope.message)) {
    barrier_.on_entry(rank, entry->text);
  } else if (transfer_ && envelope.transfer == transfer_->id()) {
    transfer_->on_message(rank, envelope.message);
  }
  if (const auto waiting = barrier_.someone_waiting();
      waiting && in_transfer_ && !transfer_->over()) {
    membership_.disband(
        on_host(make_error(ErrorCode::mismatch,
                           fmt::format("the members disagree on the command: {} runs a transfer, "
                                       "and {} does not",
                                       describe(membership_.roster(), *in_transfer_),
                                       describe(membership_.roster(), *waiting)),
                           "make the same calls on every rank, in the same order"),
                context_.self.host));
  }
}

}  // namespace weightcast
