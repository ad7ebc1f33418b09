#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>

#include "base/thread_pool.h"
#include "core/roster.h"
#include "launch/membership.h"
#include "net/addresses.h"
#include "net/event_loop.h"
#include "net/socket.h"
#include "weightcast/options.h"

namespace weightcast {

// What every part of a member's engine needs. The Node owns it, and it outlives them all. Like
// them, it is touched only on the loop's thread unless a comment says otherwise.
struct Context {
  EventLoop& loop;
  ThreadPool& pool;
  Membership membership;
  GroupOptions options;
  std::function<void(LogLevel, std::string)> log;

  Contact contact;  // this member's own
  // Known once the group has formed.
  std::uint64_t group = 0;
  Roster roster;
  std::optional<Endpoint> way_to_coordinator;

  [[nodiscard]] Rank rank() const { return membership.rank; }

  // Best first.
  [[nodiscard]] std::vector<Endpoint> ways_to(Rank peer) const {
    auto endpoints = rank_endpoints(contact, roster.at(peer).contact);
    // Behind a port mapping, the way by which we joined may be the only one to rank 0.
    if (peer == 0 && way_to_coordinator && options.interfaces.empty() &&
        std::ranges::count(endpoints, *way_to_coordinator) == 0) {
      endpoints.push_back(*way_to_coordinator);
    }
    return endpoints;
  }

  template <class... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    log(LogLevel::debug, fmt::format(format, std::forward<Args>(args)...));
  }
};

}  // namespace weightcast
