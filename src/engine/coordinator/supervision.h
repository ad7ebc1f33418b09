#pragma once

#include <vector>

#include "core/dispatcher.h"
#include "engine/coordinator/agreement.h"
#include "engine/coordinator/books.h"
#include "engine/coordinator/convener.h"

namespace weightcast {

// Rank 0's side of a transfer while the bytes flow: it runs the Dispatcher, passes on the seals,
// and tells followers when their writer is done. No byte passes through it. Each call throws
// Failure if the job cannot go on.
class Supervision {
 public:
  // Sends every member its Start.
  Supervision(Books& books, Agreement agreement);

  void on_pulse(Rank rank, const Pulse& pulse);
  // Ignores what is left over from the Negotiation.
  void on_message(Rank rank, const Message& message);
  void on_published(Rank rank);
  // The books say that a member has failed in some way.
  void on_setback();
  // Every kPulsePeriod.
  void tick();

  // A member that came late wants a copy, and has found these ranks' marks in its destination.
  void admit(Rank rank, const std::vector<Rank>& marks);
  [[nodiscard]] const Agreement& agreement() const { return agreement_; }

  // The members that are still to get their copy, or may yet come back for it.
  [[nodiscard]] std::vector<Rank> awaited() const;

 private:
  [[nodiscard]] Dispatcher::Member as_dispatched(Rank rank) const;
  [[nodiscard]] std::vector<Dispatcher::Member> all_as_dispatched() const;
  void start(Rank rank, bool collective);
  void appoint(Rank rank, Rank predecessor);
  void see_to_followers_of(Rank writer);
  [[noreturn]] void fail_for_lost_owner() const;
  void send_routes();
  void release_seal_if_due();
  void confirm(const std::function<bool(const Standing&)>& is_ready);

  Books& books_;
  Agreement agreement_;
  Dispatcher dispatcher_;
  std::optional<Sourcing> sourcing_;  // in a pull
  std::optional<Convener> convener_;  // with NCCL
  std::optional<msg::Sealed> seal_;   // once it has been released
};

}  // namespace weightcast
