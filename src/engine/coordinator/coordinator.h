#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/coordinator/conductor.h"
#include "engine/coordinator/lobby.h"
#include "engine/coordinator/meeting.h"

namespace weightcast {

// All that rank 0 does besides being a member: the Lobby, the Meeting, and a Conductor for each
// transfer. It talks to its own member as to any other.
class Coordinator {
 public:
  // `on_presence` hears of each member that takes its seat or loses it.
  Coordinator(const Context& context, std::function<void(Rank, Health)> on_presence);

  Lobby& lobby() { return lobby_; }
  // The members that the group is waiting for, in words. Empty if none.
  [[nodiscard]] std::string awaited() const;

 private:
  void on_message(Rank rank, const Envelope& envelope);

  const Context& context_;
  std::function<void(Rank, Health)> on_presence_;
  Lobby lobby_;
  Meeting meeting_{lobby_};
  std::optional<Rank> in_transfer_;       // the member that began the latest one
  std::unique_ptr<Conductor> conductor_;  // of the latest transfer
};

}  // namespace weightcast
