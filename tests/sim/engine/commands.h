#pragma once

#include <cstdint>
#include <span>

namespace weightcast::sim {

// Each prints what it finds, and returns the exit status.

// Random scripts. With `seconds`, it stops after so long; and one seed alone prints its whole log.
int run_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds);
// The same for live weights.
int run_live_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds);
// And for the cluster cache.
int run_cache_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds);
// A few agents and a model of several files, whose plans must not get in each other's way.
int run_shard_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds);
// Times run_crowd().
int time_crowd(std::uint64_t seed, std::uint64_t agents, bool verbose);
// Times racks_script(). With `verbose`, it prints every member's log.
int time_racks(std::uint64_t seed, std::uint64_t members, bool verbose);
// Counts rank 0's control traffic in groups of 16 members, four times as many, and so on.
int count_traffic(std::uint64_t most_members);

}  // namespace weightcast::sim
