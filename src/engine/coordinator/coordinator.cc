#include "engine/coordinator/coordinator.h"

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {

Coordinator::Coordinator(const Context& context, std::function<void(Rank, Health)> on_presence)
    : context_(context),
      on_presence_(std::move(on_presence)),
      lobby_(context,
             {.on_message = [this](Rank rank,
                                   const Envelope& envelope) { on_message(rank, envelope); },
              .on_seated =
                  [this](Rank rank) {
                    if (conductor_) conductor_->on_returned(rank);
                    on_presence_(rank, Health::alive);
                  },
              .on_lost =
                  [this](Rank rank, const Error& error, bool may_return) {
                    if (conductor_) conductor_->on_lost(rank, error, may_return);
                    meeting_.on_lost(rank, error);
                    on_presence_(rank, may_return ? Health::delayed : Health::dead);
                  },
              .running_transfer =
                  [this] {
                    return conductor_ && conductor_->takes_latecomers() ? conductor_->id() : 0;
                  }}) {}

std::string Coordinator::awaited() const {
  if (!lobby_.formed()) return list_some(lobby_.missing()) + " to join";
  if (meeting_.someone_waiting()) return meeting_.awaited();
  return conductor_ && conductor_->takes_latecomers() ? conductor_->awaited() : "";
}

void Coordinator::on_message(Rank rank, const Envelope& envelope) {
  const TransferId current = conductor_ ? conductor_->id() : 0;
  if (envelope.transfer > current) {
    if (envelope.transfer != current + 1 || (conductor_ && !conductor_->over()))
      fail_unexpected_message();
    in_transfer_ = rank;
    conductor_ = std::make_unique<Conductor>(
        context_, envelope.transfer, lobby_.roster(),
        [this](Rank to, Frame frame) { lobby_.send(to, std::move(frame)); },
        [this](Rank of) { return lobby_.silence_of(of); }, lobby_.absences());
  }
  if (const auto* word = std::get_if<msg::Word>(&envelope.message)) {
    meeting_.on_word(rank, word->text);
  } else if (conductor_ && envelope.transfer == conductor_->id()) {
    conductor_->on_message(rank, envelope.message);
  }
  if (const auto waiting = meeting_.someone_waiting();
      waiting && in_transfer_ && !conductor_->over()) {
    lobby_.disband(
        on_host(make_error(ErrorCode::mismatch,
                           fmt::format("the members disagree on the command: {} runs a transfer, "
                                       "and {} does not",
                                       describe(lobby_.roster(), *in_transfer_),
                                       describe(lobby_.roster(), *waiting)),
                           "make the same calls on every rank, in the same order"),
                context_.membership.host));
  }
}

}  // namespace weightcast
