// Runs the real LiveCoordinator, and a LiveMember on every host, under a trainer that publishes at
// random times and workers that take versions at random times.
#pragma once

#include <cstdint>
#include <string>

namespace weightcast::sim {

// Returns the invariant that was violated, if any. With `verbose`, it prints every node's log.
std::string run_fleet(std::uint64_t seed, bool verbose);

}  // namespace weightcast::sim
