#include "coordinator/coordinator.h"

#include "base/fail.h"
#include "base/strings.h"
#include "control/errors.h"

namespace weightcast {

Coordinator::Coordinator(const Context& context, Handlers handlers,
                         std::optional<Takeover> takeover)
    : context_(context),
      handlers_(std::move(handlers)),
      membership_(
          context,
          {.on_message = [this](Rank rank,
                                const Envelope& envelope) { on_message(rank, envelope); },
           .on_joined =
               [this](Rank rank) {
                 if (transfer_) transfer_->on_returned(rank);
                 barrier_.on_joined(rank);
                 handlers_.on_presence(rank, Health::alive);
               },
           .on_rejoined = [this](const msg::Rejoin& rejoin) { on_rejoined(rejoin); },
           .on_lost =
               [this](Rank rank, const Error& error, bool may_return) {
                 if (transfer_) transfer_->on_lost(rank, error, may_return);
                 barrier_.on_lost(rank, error);
                 handlers_.on_presence(rank, may_return ? Health::delayed : Health::dead);
               },
           .running_transfer =
               [this] { return transfer_ && transfer_->takes_latecomers() ? transfer_->id() : 0; }},
          std::move(takeover)) {}

std::string Coordinator::awaited() const {
  if (!membership_.formed()) return list_some(membership_.missing()) + " to join";
  if (barrier_.someone_waiting()) return barrier_.awaited();
  return transfer_ && transfer_->takes_latecomers() ? transfer_->awaited() : "";
}

TransferId Coordinator::last_ended() const {
  return transfer_ ? transfer_->id() - (transfer_->over() ? 0 : 1) : ended_elsewhere_;
}

// The last coordinator may have told only some that a transfer has ended.
void Coordinator::on_rejoined(const msg::Rejoin& rejoin) {
  barrier_.on_joined(rejoin.rank);
  handlers_.on_presence(rejoin.rank, Health::alive);
  if (rejoin.over > last_ended()) {
    transfer_.reset();
    in_transfer_.reset();
    ended_elsewhere_ = rejoin.over;
    membership_.send_to_all(msg::Over{rejoin.over});
  } else {
    membership_.send(rejoin.rank, make_frame(0, msg::Over{last_ended()}));
  }
  if (open_transfer(rejoin.rank, rejoin.transfer) && transfer_) transfer_->on_rejoined(rejoin);
}

bool Coordinator::open_transfer(Rank rank, TransferId id) {
  if (id <= (transfer_ ? transfer_->id() : ended_elsewhere_)) return true;
  if (id != last_ended() + 1) {
    const Error ahead = make_error(
        ErrorCode::mismatch,
        fmt::format("rank {} began its next call while the others are in one that it missed", rank),
        "start the group again, with a longer --join-timeout");
    membership_.send(rank, make_frame(0, msg::Farewell{on_host(ahead, context_.self.host)}));
    return false;
  }
  in_transfer_ = rank;
  const bool may_have_begun = membership_.takeover() && !transfer_;
  transfer_ = std::make_unique<TransferCoordinator>(context_, id, membership_, may_have_begun);
  return true;
}

void Coordinator::on_message(Rank rank, const Envelope& envelope) {
  if (const auto* moved = std::get_if<msg::Moved>(&envelope.message)) {
    moved->epoch.supersedes(context_.epoch)
        ? handlers_.on_replaced(moved->epoch)
        : membership_.remove(rank, loss_of(rank, "it has gone over to another coordinator"));
    return;
  }
  if (!open_transfer(rank, envelope.transfer)) return;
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
