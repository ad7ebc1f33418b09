#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "member/group_member.h"

namespace weightcast {

// Carries events from the loop to the user's thread, so that the user's callbacks run there, and
// one that is slow never holds up a heartbeat. Thread-safe.
class Inbox {
 public:
  struct Log {
    LogLevel level = LogLevel::debug;
    std::string text;
  };
  struct Listening {
    Contact contact;
  };
  using Event = std::variant<Log, Progress, Listening, Formed, Released, Error, Report>;

  void put(Event event) {
    // Nobody reads between transfers, so what can be spared is dropped rather than kept for ever.
    constexpr std::size_t kMostKept = 1000;
    const bool can_be_spared =
        std::holds_alternative<Log>(event) || std::holds_alternative<Progress>(event);
    const std::scoped_lock lock(mutex_);
    if (can_be_spared && events_.size() >= kMostKept) return;
    events_.push_back(std::move(event));
    arrived_.notify_one();
  }

  std::optional<Event> take(Seconds timeout) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, timeout, [&] { return !events_.empty(); })) return std::nullopt;
    std::optional<Event> event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  // Set once the member is out of its group.
  std::atomic<bool> parted = false;
  std::atomic<bool> lost_a_member = false;
  std::atomic<bool> lost_rank_0 = false;

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Event> events_;
};

}  // namespace weightcast
