#pragma once

#include <memory>

#include "engine/coordinator/conductor.h"
#include "engine/coordinator/lobby.h"

namespace weightcast {

// All that rank 0 does besides being a member: the Lobby, and a Conductor for each transfer. It
// talks to its own member as to any other.
class Coordinator {
 public:
  explicit Coordinator(const Context& context);

  Lobby& lobby() { return lobby_; }

 private:
  void on_message(Rank rank, const Envelope& envelope);

  const Context& context_;
  Lobby lobby_;
  std::unique_ptr<Conductor> conductor_;  // of the latest transfer
};

}  // namespace weightcast
