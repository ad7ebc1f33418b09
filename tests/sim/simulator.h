// Runs the real RouteController, planner and Ring on a fake clock, against hosts with rates and
// faults.
//
// Bytes are a fluid. Each host holds a prefix of each lane, and links share their hosts' uplinks
// and downlinks fairly. Every hop and every message takes one step, and opening a link two more.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weightcast/report.h"

namespace weightcast::sim {

struct Fault {
  enum class Kind : std::uint8_t { none, slow_down, slow_up, slow_both, slow_disk, killed, frozen };
  Kind kind = Kind::none;
  double at = 0;        // seconds
  double lasts = 1e9;   // a freeze, which is also what unplugging looks like, or a disk's stall
  double share = 0.25;  // of its rate that a slow host keeps

  // A host whose disk only stalls has to finish with the others.
  [[nodiscard]] bool healthy() const {
    return kind == Kind::none || (kind == Kind::slow_disk && lasts < 1);
  }
};

struct Scenario {
  std::uint64_t seed = 0;  // for the jitter
  bool all_gather = false;
  double rate = 50e6;  // bytes a second, in each direction
  double bytes = 512 << 20;
  int steps_per_heartbeat = 20;
  std::vector<Fault> hosts;  // host 0 is the source of a broadcast, and coordinates

  [[nodiscard]] std::string describe() const;
  [[nodiscard]] std::uint32_t batch_bytes() const;
};

struct Result {
  double healthy_ratio =
      0;  // until the last healthy host had everything, over the busiest link's time
  bool all_finished = false;  // every host that could
  bool starved = false;
  std::vector<Slowness> blamed;  // by host
  std::string ring_fault;        // where the ring's final view differs from the truth
};

// A group of 3 to 100 hosts with up to three bad ones.
Scenario random_scenario(std::uint64_t seed);
// 1,024 hosts at 100 Gbit/s and 100 GiB, of which 1% are slow and 1% die.
Scenario large_scenario(std::uint64_t seed);
// 1,024 healthy hosts at 25 Gbit/s and 1 GiB, with 100 µs a hop, so that filling the plan counts.
Scenario short_scenario(std::uint64_t seed);

Result simulate(const Scenario& scenario);

}  // namespace weightcast::sim
