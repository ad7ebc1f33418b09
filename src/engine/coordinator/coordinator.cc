#include "engine/coordinator/coordinator.h"

namespace weightcast {

Coordinator::Coordinator(const Context& context)
    : context_(context),
      lobby_(context,
             {.on_message = [this](Rank rank,
                                   const Envelope& envelope) { on_message(rank, envelope); },
              .on_lost =
                  [this](Rank rank, const Error& error) {
                    if (conductor_) conductor_->on_lost(rank, error);
                  }}) {}

void Coordinator::on_message(Rank rank, const Envelope& envelope) {
  const TransferId current = conductor_ ? conductor_->id() : 0;
  if (envelope.transfer > current) {
    if (conductor_ && !conductor_->over()) fail_unexpected_message();
    conductor_ = std::make_unique<Conductor>(
        context_, envelope.transfer, lobby_.roster(),
        [this](Rank to, Frame frame) { lobby_.send(to, std::move(frame)); }, lobby_.absences());
  }
  if (conductor_ && envelope.transfer == conductor_->id())
    conductor_->on_message(rank, envelope.message);
}

}  // namespace weightcast
