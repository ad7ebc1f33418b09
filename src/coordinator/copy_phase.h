#pragma once

#include "coordinator/nccl_coordinator.h"
#include "coordinator/plan_builder.h"
#include "plan/route_controller.h"

namespace weightcast {

// Rank 0's side of a transfer while the bytes flow: it runs the RouteController, passes on the
// seals, and tells followers when their writer is done. No chunk passes through it. Each call
// throws Failure if the job cannot go on.
class CopyPhase {
 public:
  // Sends every member the manifest and its Start.
  CopyPhase(TransferState& state, TransferPlan plan);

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

  // A member that came late wants a copy, and has found these ranks' marks in its destination.
  void admit(Rank rank, const std::vector<Rank>& marks);

 private:
  [[nodiscard]] std::vector<RouteController::Member> routed_members() const;
  void start(const std::vector<Rank>& ranks);
  void appoint(Rank rank, Rank predecessor);
  void replace_writer(Rank writer);
  void confirm(const TransferState::Test& is_ready);
  [[noreturn]] void fail_for_lost_owner() const;
  void send_routes();
  void release_seal_if_due();

  TransferState& state_;
  TransferPlan plan_;
  RouteController controller_;
  std::optional<ShareScheduler> shares_;  // in a pull
  std::optional<NcclCoordinator> nccl_;   // with NCCL
  std::set<Rank> have_manifest_;
  std::set<Rank> pass_deltas_;       // have been told to
  std::optional<msg::Sealed> seal_;  // once it has been released
  std::size_t unsealed_hint_ = 0;
};

}  // namespace weightcast
