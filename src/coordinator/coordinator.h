#pragma once

#include <functional>
#include <memory>
#include <string>

#include "coordinator/barrier.h"
#include "coordinator/membership_server.h"
#include "coordinator/transfer_coordinator.h"

namespace weightcast {

// All that rank 0 does besides being a member: the MembershipServer, the Barrier, and a
// TransferCoordinator for each transfer. It talks to its own member as to any other.
class Coordinator {
 public:
  // `on_presence` hears of each member that joins or is lost.
  Coordinator(const Context& context, std::function<void(Rank, Health)> on_presence);

  MembershipServer& membership() { return membership_; }
  // The members that the group is waiting for, in words. Empty if none.
  [[nodiscard]] std::string awaited() const;

 private:
  void on_message(Rank rank, const Envelope& envelope);

  const Context& context_;
  std::function<void(Rank, Health)> on_presence_;
  MembershipServer membership_;
  Barrier barrier_{membership_};
  std::optional<Rank> in_transfer_;                // the member that began the latest one
  std::unique_ptr<TransferCoordinator> transfer_;  // of the latest transfer
};

}  // namespace weightcast
