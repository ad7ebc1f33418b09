#pragma once

#include "coordinator/nccl_coordinator.h"
#include "coordinator/plan_builder.h"
#include "plan/route_controller.h"

namespace weightcast {

// The coordinator's side of a transfer while the bytes flow: it runs the RouteController, passes on
// the seals, and tells followers when their writer is done. No chunk passes through it. Each call
// throws Failure if the job cannot go on.
class CopyPhase {
 public:
  CopyPhase(TransferState& state, TransferPlan plan);

  // For a new plan: sends every member the manifest and its Start.
  void start_all();
  // For one that was adopted: the member goes on from where it is. False if it is not in this plan.
  bool resume(Rank rank, const msg::Resume& resume);
  // After those that have rejoined so far.
  void route_around_the_rest();

  void on_heartbeat(Rank rank, const Heartbeat& heartbeat) {
    controller_.on_heartbeat(rank, heartbeat);
  }
  // Ignores what is left over from the SetupPhase.
  void on_message(Rank rank, const Message& message);
  void on_published(Rank rank);
  // After some member has failed, or has been let in.
  void on_member_changed();
  // Every kHeartbeatPeriod.
  void tick();
  // At the end: enters in the members' reports whom they could not reach, and gives advice.
  void judge_the_network() const;

  // A member that came late has been let in, and has found these ranks' marks in its destination.
  void admit(Rank rank, const std::vector<Rank>& marks);

 private:
  [[nodiscard]] RouteController::Member routed_member(Rank rank) const;
  [[nodiscard]] std::vector<RouteController::Member> routed_members() const;
  void start(const std::vector<Rank>& ranks);
  void send_role(Rank rank) const;
  void learn_seals(const msg::Resume& resume);
  void announce_seals();
  void appoint(Rank rank, Rank predecessor);
  void replace_writer(Rank writer);
  void confirm(const TransferState::Test& is_ready);
  [[noreturn]] void fail_for_lost_owner() const;
  void send_routes();
  void release_seal_if_due();

  TransferState& state_;
  TransferPlan plan_;
  Topology topology_{state_.roster};
  RouteController controller_;
  std::optional<ShareScheduler> shares_;  // in a pull
  std::optional<NcclCoordinator> nccl_;   // with NCCL
  std::set<Rank> have_manifest_;
  std::set<Rank> pass_deltas_;       // have been told to
  std::optional<msg::Sealed> seal_;  // once it has been released
  std::size_t unsealed_hint_ = 0;
  int plans_in_tick_ = 0;
  bool has_new_seals_ = false;  // that the members have not been told of
};

}  // namespace weightcast
