#pragma once

#include <functional>
#include <memory>
#include <string>

#include "coordinator/barrier.h"
#include "coordinator/membership_server.h"
#include "coordinator/transfer_coordinator.h"

namespace weightcast {

// All that the coordinator does besides being a member: the MembershipServer, the Barrier, and a
// TransferCoordinator for each transfer. It talks to its own member as to any other.
class Coordinator {
 public:
  struct Handlers {
    std::function<void(Rank, Health)> on_presence;  // of each member that joins or is lost
    // A member has gone over to another coordinator. This must not destroy the Coordinator.
    std::function<void(Epoch)> on_replaced;
  };

  Coordinator(const Context& context, Handlers handlers,
              std::optional<Takeover> takeover = std::nullopt);

  MembershipServer& membership() { return membership_; }
  // The members that the group is waiting for, in words. Empty if none.
  [[nodiscard]] std::string awaited() const;

 private:
  void on_rejoined(const msg::Rejoin& rejoin);
  // False if the member is ahead of the others, and has been sent away.
  bool open_transfer(Rank rank, TransferId id);
  [[nodiscard]] TransferId last_ended() const;
  void on_message(Rank rank, const Envelope& envelope);

  const Context& context_;
  Handlers handlers_;
  MembershipServer membership_;
  Barrier barrier_{membership_};
  std::optional<Rank> in_transfer_;                // the member that began the latest one
  std::unique_ptr<TransferCoordinator> transfer_;  // of the latest transfer
  TransferId ended_elsewhere_ = 0;                 // the last that another coordinator has ended
};

}  // namespace weightcast
