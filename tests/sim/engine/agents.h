// The cluster cache: the real SwarmNode on each of some hosts, with a fake disk and a fake origin.
#pragma once

#include <cstdint>
#include <string>

namespace weightcast::sim {

// Agents come, go and ask for objects at random. Returns what went wrong, if anything.
std::string run_agents(std::uint64_t seed, bool verbose);

struct CrowdFigures {
  double copies = 0;        // from the first asking until all have the model, over one copy's time
  double origin_reads = 0;  // over the model's size, as is the next
  double most_into_a_rack = 0;
  std::string violation;
};

// A model of so many files, of which each agent asks for `at_once` at a time.
struct Shards {
  std::size_t count = 1;
  std::size_t at_once = 1;
};

// So many agents in racks begin to ask for one model within a second.
CrowdFigures run_crowd(std::uint64_t seed, std::size_t agents, Shards shards, bool verbose);

}  // namespace weightcast::sim
