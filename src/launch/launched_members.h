#pragma once

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "launch/orders.h"
#include "net/child.h"

namespace weightcast {

// The members that rank 0 starts, through a remote shell or on this machine. Used by one thread.
class LaunchedMembers : Pinned {
 public:
  // `leader` is rank 0, and `contact` where it listens. Throws Failure.
  LaunchedMembers(const Membership& leader, const GroupOptions& options, const Contact& contact);
  // Dismisses the members, gives them a few seconds to tidy up, and kills what is left.
  ~LaunchedMembers();

  void order(const Order& order);
  // The members whose processes have ended since the last call, each with the reason.
  std::vector<std::pair<Rank, Error>> poll();

 private:
  struct Hand {
    Hand(std::string name, const std::vector<std::string>& command)
        : host(std::move(name)), child(command) {}
    std::string host;
    Child child;
    bool reported = false;
  };

  std::deque<Hand> hands_;  // from rank 1 on
  bool remote_;
  Seconds time_to_leave_;
  Seconds peer_timeout_;
};

}  // namespace weightcast
