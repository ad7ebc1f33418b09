// Runs the real GroupMember, and all below it down to a MemoryStore, on every host of a script.
#pragma once

#include <map>

#include "scenario.h"

namespace weightcast::sim {

struct Findings {
  std::string violation;  // of an invariant. Empty if there was none
  Traffic at_rank_0;      // control messages to and from the coordinator
  Seconds duration{};
  // From the first call until the last member that was not struck had published.
  Seconds until_published{};
  std::uint64_t most_into_a_rack = 0;  // bytes
  std::uint64_t takeovers = 0;
  // The incidents that struck, by kind, by the member's phase at that moment, and by whether it was
  // the coordinator.
  std::map<std::tuple<Incident::Kind, int, bool>, int> struck;
};

// With `verbose`, it prints every member's log.
Findings run_script(World& world, Script script, bool verbose);

}  // namespace weightcast::sim
