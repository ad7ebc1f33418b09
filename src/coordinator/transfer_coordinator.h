#pragma once

#include "coordinator/copy_phase.h"
#include "coordinator/recovery.h"
#include "coordinator/setup_phase.h"

namespace weightcast {

// The coordinator's state machine for one transfer. It runs the SetupPhase and then the CopyPhase,
// keeps count of failures and progress, stops the members, and gives all of them the same Report.
class TransferCoordinator {
 public:
  // If it `may_have_begun` under another coordinator, it starts with a Recovery.
  TransferCoordinator(const Context& context, TransferId id, MembershipServer& group,
                      bool may_have_begun);

  [[nodiscard]] TransferId id() const { return state_.id; }
  [[nodiscard]] bool over() const { return state_.phase == Phase::done; }
  [[nodiscard]] bool takes_latecomers() const { return state_.phase < Phase::stop; }

  void on_message(Rank rank, const Message& message);
  // With `may_return`, the transfer does not end before the peer timeout, in case it is restarted.
  void on_lost(Rank rank, const Error& error, bool may_return);
  // As a new process.
  void on_returned(Rank rank);
  void on_rejoined(const msg::Rejoin& rejoin);

  // The members that the transfer is waiting for, in words.
  [[nodiscard]] std::string awaited() const;

 private:
  // Runs a step that may fail the job, then moves on to whatever has become possible.
  void attempt(const Task& step);
  // False if the phase is no longer Phase::recover. Otherwise it is run after that.
  bool postpone(Task event);
  void end_recovery();
  void adopt(TransferPlan plan, const std::map<Rank, msg::Resume>& resumes);
  void take_back(const msg::Rejoin& rejoin);
  void restart(Rank rank, bool call_unchecked);
  void dispatch(Rank rank, const Message& message);
  void on_fallback(Rank rank, const msg::Fallback& fallback);
  void on_published(Rank rank, const msg::Published& published);
  void on_failed(Rank rank, const msg::Failed& failed, Presence presence);

  void tick();
  void fail_if_not_begun();
  void fail_idle_latecomers();
  [[nodiscard]] bool can_do_without_the_rest() const;
  [[nodiscard]] Seconds patience() const;
  void send_progress() const;

  void stop(std::optional<Error> error);
  void advise_nccl() const;
  void expel_unchecked_members();
  void conclude();

  TransferState state_;
  std::unique_ptr<Recovery> recovery_;
  std::vector<Task> postponed_;
  bool replaying_ = false;             // those
  std::unique_ptr<SetupPhase> setup_;  // it stays for members that join late
  std::unique_ptr<CopyPhase> copy_;
  std::uint64_t ticks_ = 0;
  std::size_t awaited_hint_ = 0;
  std::size_t listed_bytes_ = 0;
  std::set<Rank> running_;  // members that have been heard from, and have not stopped
  std::optional<msg::Stop> stop_;
  Timer deadline_;
  Timer ticker_;
};

}  // namespace weightcast
