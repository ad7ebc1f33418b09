#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "core/manifest.h"

namespace weightcast::sim {

// The hosts' links and the racks' uplinks, each in both directions. Each carries one chunk at a
// time, in the order in which they are booked.
class Bandwidth {
 public:
  // `racks` is by host. `rate` and `uplink_rate` are in bytes a second.
  Bandwidth(std::vector<std::string> racks, double rate, double uplink_rate);

  void slow_down(Rank host, bool up, bool down, double share);
  // When the last byte has arrived.
  Clock::time_point book(Rank from, Rank to, std::size_t bytes, Clock::time_point now);
  [[nodiscard]] std::uint64_t most_into_a_rack() const;

 private:
  struct Wire {
    double rate = 0;
    Clock::time_point busy_until;
    std::uint64_t bytes = 0;
  };
  struct Duplex {
    Wire up;
    Wire down;
  };

  std::vector<Duplex> hosts_;
  std::map<std::string, Duplex> uplinks_;
  std::vector<Duplex*> uplink_of_;  // by host
};

}  // namespace weightcast::sim
