#include "bandwidth.h"

namespace weightcast::sim {

Bandwidth::Bandwidth(std::vector<std::string> racks, double rate, double uplink_rate)
    : hosts_(racks.size(), {{rate}, {rate}}) {
  for (std::string& rack : racks)
    uplink_of_.push_back(&(uplinks_[std::move(rack)] = {{uplink_rate}, {uplink_rate}}));
}

void Bandwidth::slow_down(Rank host, bool up, bool down, double share) {
  if (up) hosts_[host].up.rate *= share;
  if (down) hosts_[host].down.rate *= share;
}

Clock::time_point Bandwidth::book(Rank from, Rank to, std::size_t bytes, Clock::time_point now) {
  Clock::time_point done = now;
  const auto pass = [&](Wire& wire) {
    wire.bytes += bytes;
    wire.busy_until = std::max(wire.busy_until, now) +
                      to_duration(Seconds(static_cast<double>(bytes) / wire.rate));
    done = std::max(done, wire.busy_until);
  };
  pass(hosts_[from].up);
  pass(hosts_[to].down);
  if (uplink_of_[from] != uplink_of_[to]) {
    pass(uplink_of_[from]->up);
    pass(uplink_of_[to]->down);
  }
  return done;
}

std::uint64_t Bandwidth::most_into_a_rack() const {
  std::uint64_t most = 0;
  for (const auto& [rack, uplink] : uplinks_) most = std::max(most, uplink.down.bytes);
  return most;
}

}  // namespace weightcast::sim
