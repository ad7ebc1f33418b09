#pragma once

#include <map>

#include "coordinator/transfer_state.h"
#include "plan/route_controller.h"

namespace weightcast {

// The coordinator's side of NCCL's pass. It learns what each member lacks, tells all of them what
// is to travel, and calls the pass off for all as soon as one fails: an error in NCCL is local, and
// a member that is frozen causes none at all.
class NcclCoordinator {
 public:
  // `ranks` have been told to take part.
  NcclCoordinator(const TransferState& state, const RouteController& controller,
                  const std::vector<Rank>& ranks, std::uint32_t round_bytes);

  void on_message(Rank rank, const Message& message);
  // After some member has failed, or has been let in.
  void on_member_changed();
  // Every kHeartbeatPeriod.
  void tick();

 private:
  struct Participant {
    std::optional<msg::Lacking> lacking;
    bool done = false;
  };

  [[nodiscard]] std::vector<Rank> ranks() const;
  void lose(Rank rank, const std::string& what_happened);
  void begin_if_ready();
  void call_off(const Error& failure);

  const TransferState& state_;
  const RouteController& controller_;
  std::uint32_t round_bytes_;
  std::map<Rank, Participant> participants_;  // empty once it is called off
  bool begun_ = false;
};

}  // namespace weightcast
