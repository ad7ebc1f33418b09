#pragma once

#include <vector>

#include "coordinator/nccl_coordinator.h"
#include "coordinator/plan_builder.h"
#include "coordinator/transfer_state.h"
#include "plan/route_controller.h"

namespace weightcast {

// Rank 0's side of a transfer while the bytes flow: it runs the RouteController, passes on the
// seals, and tells followers when their writer is done. No byte passes through it. Each call throws
// Failure if the job cannot go on.
class CopyPhase {
 public:
  // Sends every member its Start.
  CopyPhase(TransferState& state, Agreement agreement);

  void on_heartbeat(Rank rank, const Heartbeat& heartbeat);
  // Ignores what is left over from the SetupPhase.
  void on_message(Rank rank, const Message& message);
  void on_published(Rank rank);
  // The state say that a member has failed in some way.
  void on_setback();
  // Every kHeartbeatPeriod.
  void tick();

  // A member that came late wants a copy, and has found these ranks' marks in its destination.
  void admit(Rank rank, const std::vector<Rank>& marks);
  [[nodiscard]] const Agreement& agreement() const { return agreement_; }

  // The members that are still to get their copy, or may yet come back for it.
  [[nodiscard]] std::vector<Rank> awaited() const;

 private:
  [[nodiscard]] RouteController::Member as_dispatched(Rank rank) const;
  [[nodiscard]] std::vector<RouteController::Member> all_as_dispatched() const;
  void start(Rank rank, bool collective);
  void appoint(Rank rank, Rank predecessor);
  void see_to_followers_of(Rank writer);
  [[noreturn]] void fail_for_lost_owner() const;
  void send_routes();
  void release_seal_if_due();
  void confirm(const std::function<bool(const MemberState&)>& is_ready);

  TransferState& state_;
  Agreement agreement_;
  RouteController controller_;
  std::optional<ShareScheduler> shares_;  // in a pull
  std::optional<NcclCoordinator> nccl_;   // with NCCL
  std::optional<msg::Sealed> seal_;       // once it has been released
};

}  // namespace weightcast
