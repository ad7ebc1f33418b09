#pragma once

#include "control/context.h"
#include "launch/membership.h"
#include "net/addresses.h"

namespace weightcast {

class Collective;

// Starting NCCL takes seconds, so a group keeps its communicator from one transfer to the next.
struct KeptCollective {
  std::shared_ptr<Collective> collective;  // null if there is none
  std::string id;
  Runs ranks;
  int gpu = 0;
};

// A Context on a real host, with what it takes to reach the other members.
struct HostContext : Context {
  EventLoop& event_loop;
  Membership membership;
  std::optional<Endpoint> way_to_coordinator;
  mutable KeptCollective kept_collective;

  // Best first.
  [[nodiscard]] std::vector<Endpoint> ways_to(Rank peer) const {
    auto endpoints = rank_endpoints(self.contact, roster.at(peer).contact);
    // Behind a port mapping, the way by which we joined may be the only one to rank 0.
    if (peer == 0 && epoch.number == 0 && way_to_coordinator && options.interfaces.empty() &&
        std::ranges::count(endpoints, *way_to_coordinator) == 0) {
      endpoints.push_back(*way_to_coordinator);
    }
    return endpoints;
  }
};

}  // namespace weightcast
