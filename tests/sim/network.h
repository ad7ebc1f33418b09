#pragma once

#include <cstddef>
#include <vector>

#include "plan/link_stats.h"

namespace weightcast::sim {

// The bytes of a simulated transfer: who holds how much, and what the links move in a step.
class Network {
 public:
  struct Limits {
    double up = 0;  // bytes in this step
    double down = 0;
    bool disk_bound = false;
  };

  // The first `owners` hosts each own an equal share. An upstream counts as strained with more than
  // `buffer_bytes` to send, since that much fits its socket.
  Network(std::size_t hosts, std::size_t owners, double bytes, double buffer_bytes);

  void set_routes(Rank host, const std::vector<Route>& routes);
  void step(const std::vector<Limits>& limits, Seconds span);
  [[nodiscard]] bool has_everything(Rank host) const;
  Heartbeat take_heartbeat(Rank host, Seconds span);

 private:
  struct Link {
    Route route;
    Rank to = 0;
    std::vector<Lane> lanes;
    int opening = 2;  // steps
    double backlog = 0;
    double granted = 0;
    double received = 0;  // since the receiver's last heartbeat
    Seconds on_disk{};
  };

  static void share(const std::vector<Link*>& links, std::vector<Limits> left);
  void deliver(Link& link, const std::vector<double>& before);
  [[nodiscard]] std::size_t index(Rank host, Lane lane) const { return (host * lanes_) + lane; }

  std::size_t lanes_;
  double lane_bytes_;
  double buffer_bytes_;
  std::vector<double> held_;
  std::vector<std::vector<Link>> inbound_;  // by host
  std::vector<std::vector<Flow>> links_;    // by host, as of the last step
};

}  // namespace weightcast::sim
