#include "engine/coordinator.h"

#include "base/fail.h"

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
  } else if (!conductor_ || envelope.transfer < current) {
    // Either a straggler's last words, which it will ignore the answer to, or a very late Begin.
    const Report missed{.error = make_error(ErrorCode::timeout,
                                            "the others gave up this transfer before it began here",
                                            "make the same calls on every member")};
    lobby_.send(rank, make_frame(envelope.transfer, msg::Outcome{missed}));
    return;
  }
  conductor_->on_message(rank, envelope.message);
}

}  // namespace weightcast
