#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "base/thread_pool.h"
#include "core/index_set.h"
#include "core/roster.h"
#include "launch/membership.h"
#include "net/addresses.h"
#include "net/event_loop.h"
#include "net/socket.h"
#include "weightcast/options.h"

namespace weightcast {

class Collective;
class Timeline;

// Starting NCCL takes seconds, so a group keeps its communicator from one transfer to the next.
struct KeptCollective {
  std::shared_ptr<Collective> collective;  // null if there is none
  std::string id;
  Runs ranks;
  int gpu = 0;
};

// What every part of a member's engine needs. The GroupMember owns it, and it outlives them all.
// Like them, it is touched only on the loop's thread unless a comment says otherwise.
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
  std::shared_ptr<Timeline> timeline;  // on rank 0, during a transfer with --trace
  // What transfers leave for later ones.
  std::unique_ptr<KeptCollective> kept_collective = std::make_unique<KeptCollective>();
  std::unique_ptr<std::set<std::string>> advice_given = std::make_unique<std::set<std::string>>();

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

  // A warning, unless the group has had one on this topic, or several on others.
  void advise(const std::string& topic, const std::string& text) const {
    constexpr std::size_t kMostAdvice = 8;
    if (advice_given->size() < kMostAdvice && advice_given->insert(topic).second)
      log(LogLevel::warning, text);
  }

  template <class... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    log(LogLevel::debug, fmt::format(format, std::forward<Args>(args)...));
  }
};

}  // namespace weightcast
