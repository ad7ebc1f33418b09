#pragma once

#include "coordinator/lister_election.h"
#include "coordinator/plan_builder.h"

namespace weightcast {

// The rounds from Phase::begin to Phase::compare, in each of which the coordinator asks some
// members a question. Every member goes through the same rounds. Those that are there from the
// start do so in step, and their answers make the plan. One that is restarted, joins late or
// freezes does so by itself, once the plan is made. It comes as a receiver only, and a new process
// must first show that it is making this call.
//
// Each call throws Failure if the job cannot go on.
class SetupPhase {
 public:
  // Takes a late member that has been let in, with the ranks whose marks are in its destination.
  using Admit = std::function<void(Rank, const std::vector<Rank>&)>;

  SetupPhase(TransferState& state, Admit admit);

  void on_message(Rank rank, const Message& message);
  // Its MemberState says how.
  void on_failed(Rank rank);
  // It starts on the transfer afresh, after the others.
  void on_returned(Rank rank) { fall_behind(rank, Phase::begin); }
  // The rounds were run by another coordinator, so only late members are left to ask.
  void skip(const TransferPlan& plan);
  // Every kHeartbeatPeriod, until the plan is made.
  void defer_stragglers();
  // Time is up for those that have not called. Whether the others can go on without them.
  bool go_on_without_absentees();

  // Both once, when the phase has become Phase::copy.
  TransferPlan take_plan() { return std::move(plan_); }
  void resume_latecomers();

  [[nodiscard]] bool awaits(Rank rank) const { return awaited_.contains(rank); }
  // The late members that have said nothing for so long.
  [[nodiscard]] std::vector<Rank> idle_for(Seconds limit) const;

 private:
  struct Latecomer {
    Phase round = Phase::begin;   // whose question it has been asked
    std::optional<Message> held;  // its answer, until the plan is made
    Clock::time_point last_heard;
  };

  // The same for every member.
  [[nodiscard]] bool takes_part(Rank rank, Phase round) const;
  [[nodiscard]] Message question(Rank rank, Phase round) const;
  // Whether the message completes the member's answer.
  bool record(Rank rank, Phase round, const Message& message);

  // For those that are in step.
  void advance();
  void check_terms();
  void choose_listers();
  void check_listings();
  void assign_writers();
  void choose_chunking();
  void make_plan();
  void check_not_empty(const Manifest& manifest) const;
  [[nodiscard]] bool can_spare(Rank rank, bool even_its_files) const;
  void defer(const std::vector<Rank>& ranks);

  // For the others.
  void fall_behind(Rank rank, Phase round);
  void on_late_message(Rank rank, const Message& message);
  void let_in(Rank rank);

  TransferState& state_;
  Admit admit_;
  std::vector<Answers> answers_;  // by rank
  std::map<Rank, int> awaited_;   // with the ticks for which each has been silent
  std::map<Rank, Latecomer> late_;
  TreeUnion union_{0};
  std::optional<ListerElection> election_;  // in a pull
  std::map<Rank, std::vector<EntryId>> contested_;
  std::map<Rank, std::vector<Digest>> fingerprints_;
  TransferPlan plan_;
  msg::Mark mark_;
  int ticks_with_quorum_ = 0;  // of members that have called
};

}  // namespace weightcast
