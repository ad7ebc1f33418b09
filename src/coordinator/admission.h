#pragma once

#include <map>

#include "coordinator/copy_phase.h"
#include "coordinator/transfer_state.h"

namespace weightcast {

// Takes a member that was restarted, joined late or froze at the start through the rounds that the
// others went through together. It comes as a receiver only: the manifest is settled. A new
// process must first show that it is making this call.
class Admission {
 public:
  explicit Admission(TransferState& state) : state_(state) {}

  // `lists` if it has been asked to list a pull's origins, and may yet answer that.
  void open(Rank rank, bool lists = false);
  void close(Rank rank) { waiting_.erase(rank); }
  [[nodiscard]] bool concerns(Rank rank) const { return waiting_.contains(rank); }
  // Those that are connected, and have said nothing for so long.
  [[nodiscard]] std::vector<Rank> idle_for(Seconds limit) const;

  // `copy` is null while the others are still negotiating. Call resume() once it is not.
  void on_message(Rank rank, const Message& message, CopyPhase* copy);
  void resume(CopyPhase& copy);

 private:
  struct Latecomer {
    bool lists = false;
    std::optional<Message> said;  // before resume()
    Clock::time_point last_heard = Clock::now();
  };

  void on_begin(Rank rank, const msg::Begin& begin, CopyPhase& copy);
  [[nodiscard]] std::optional<Error> objection_to(Rank rank, const msg::Begin& begin) const;
  void let_in(Rank rank);

  TransferState& state_;
  std::map<Rank, Latecomer> waiting_;
};

}  // namespace weightcast
