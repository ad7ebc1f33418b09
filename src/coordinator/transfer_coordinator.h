#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "coordinator/admission.h"
#include "coordinator/copy_phase.h"
#include "coordinator/setup_phase.h"
#include "coordinator/transfer_state.h"

namespace weightcast {

// Rank 0's side of one transfer. It runs the SetupPhase and then the CopyPhase, keeps the state
// on failures and progress, stops the members, and gives all of them the same Report.
class TransferCoordinator {
 public:
  // `absent` has, by rank, why a member is no longer in the group.
  TransferCoordinator(const Context& context, TransferId id, const Roster& roster,
                      std::function<void(Rank, Frame)> send,
                      std::function<Seconds(Rank)> silence_of,
                      const std::vector<std::optional<Error>>& absent);

  [[nodiscard]] TransferId id() const { return state_.id; }
  [[nodiscard]] bool over() const { return over_; }

  void on_message(Rank rank, const Message& message);
  // With `may_return`, the transfer does not end before the peer timeout, in case it is restarted.
  void on_lost(Rank rank, const Error& error, bool may_return);
  void on_returned(Rank rank);
  [[nodiscard]] bool takes_latecomers() const { return !stopping_; }
  // The members that the transfer is waiting for, in words.
  [[nodiscard]] std::string awaited() const;

 private:
  // Runs a step that may fail the job, then moves on to whatever has become possible.
  void attempt(const std::function<void()>& step);
  void dispatch(Rank rank, const Message& message);
  void on_fallback(Rank rank, const msg::Fallback& fallback);
  void advise_nccl() const;
  void on_published(Rank rank, const msg::Published& published);
  void on_failed(Rank rank, const msg::Failed& failed);
  void give_up_on_latecomers();
  void give_up_on_the_idle();
  void set_aside_the_silent(SetupPhase& setup);
  void tick();
  void send_progress() const;

  void stop(std::optional<Error> error);
  void expel_the_unproven();
  void conclude();

  TransferState state_;
  std::function<Seconds(Rank)> silence_of_;
  std::map<Rank, int> silent_ticks_;
  std::optional<SetupPhase> setup_;
  std::optional<CopyPhase> copy_;
  Admission admission_{state_};
  std::uint64_t ticks_ = 0;
  std::set<Rank> heard_from_;
  bool stopping_ = false;
  std::set<Rank> still_running_;
  std::optional<Error> error_;
  bool over_ = false;
  Timer deadline_;
  Timer ticker_;
};

}  // namespace weightcast
