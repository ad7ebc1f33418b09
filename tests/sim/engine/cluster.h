// Runs the real GroupMember, and all below it down to a MemoryStore, on every host of a script.
#pragma once

#include <map>

#include "scenario.h"

namespace weightcast::sim {

struct Findings {
  std::string violation;  // of an invariant. Empty if there was none
  Traffic at_rank_0;      // control messages to and from the coordinator
  Seconds duration{};
  // The incidents that struck, by kind, by the member's phase at that moment, and by whether it was
  // rank 0.
  std::map<std::tuple<Incident::Kind, int, bool>, int> struck;
};

// With `verbose`, it prints every member's log.
Findings run_script(World& world, const Script& script, bool verbose);

}  // namespace weightcast::sim
