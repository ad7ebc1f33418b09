#pragma once

#include <fmt/core.h>
#include <map>
#include <set>

#include "base/scheduler.h"
#include "core/roster.h"
#include "weightcast/options.h"
#include "wire/messages.h"

namespace weightcast {

class TransferObserver;

using Send = std::function<void(const Message&)>;  // to the coordinator
using OnError = std::function<void(const Error&)>;

// The silence after which members look for another coordinator, unless its msg::Pulse asks for
// more. While chunks flow, each moment without one may idle the links.
inline constexpr Seconds kPatienceInCopy{0.65};
inline constexpr Seconds kPatienceAtFirst{2};

// What every state machine of one member needs. It outlives them all, and like them it is touched
// only on the scheduler's thread.
struct Context {
  Scheduler& loop;
  Rank rank = 0;
  std::uint32_t size = 1;
  Peer self;
  GroupOptions options;
  std::function<void(LogLevel, std::string)> log;
  std::string coordinator;            // where rank 0 is looked for, for messages
  std::vector<std::string> launched;  // on rank 0, the hosts of ranks 1 and up if it starts them
  bool restartable = false;           // someone else may restart a member that is killed
  bool stays = false;                 // the group outlives its calls, as a Group does
  bool local = false;                 // all members are on this machine
  std::size_t cores = 1;
  std::uint64_t seed = 0;      // random, and different in each process
  bool measures_time = false;  // jobs keep account of what they wait for, by the real clocks

  // Known once the group has formed.
  std::uint64_t group = 0;
  Roster roster;
  Epoch epoch;
  std::map<Rank, Absence> absences;

  std::shared_ptr<TransferObserver> observer;  // on rank 0, during a transfer with --trace
  mutable std::set<std::string> advice_given;

  [[nodiscard]] bool coordinates() const { return epoch.coordinator == rank; }

  // A warning, unless the group has had one on this topic, or several on others.
  void advise(const std::string& topic, const std::string& text) const {
    constexpr std::size_t kMostAdvice = 8;
    if (advice_given.size() < kMostAdvice && advice_given.insert(topic).second)
      log(LogLevel::warning, text);
  }

  template <class... Args>
  void debug(fmt::format_string<Args...> format, Args&&... args) const {
    log(LogLevel::debug, fmt::format(format, std::forward<Args>(args)...));
  }
};

}  // namespace weightcast
