#pragma once

#include <atomic>
#include <cstdint>

#include "base/fail.h"
#include "base/meter.h"
#include "base/pinned.h"

namespace weightcast {

// The heartbeat of one transfer's disk work. Through it the event loop stops long jobs, and tells a
// slow disk from one that no longer answers. Thread-safe.
class IoWatchdog {
 public:
  // Counts one job for as long as it lives.
  class Span : Pinned {
   public:
    explicit Span(std::atomic<int>& count, Meter::Phase phase = Meter::Phase::disk)
        : count_(count), phase_(phase) {
      ++count_;
    }
    ~Span() { --count_; }

   private:
    std::atomic<int>& count_;
    Meter::During phase_;
  };

  [[nodiscard]] Span use_disk() { return Span(using_disk_); }
  // For a call that mostly waits for the network, but may be stuck on the disk. It has to give
  // heartbeats.
  [[nodiscard]] Span may_use_disk(Meter::Phase phase = Meter::Phase::idle) {
    return Span(using_disk_, phase);
  }
  // A flush is one call, with no heartbeat however well it goes.
  [[nodiscard]] Span flush() { return Span(flushing_); }

  // For work that has to run to its end once it has begun.
  void heartbeat() { heartbeats_.fetch_add(1, std::memory_order_relaxed); }
  // For work that may be abandoned: throws Failure once the transfer has been stopped.
  void step() {
    heartbeat();
    if (stopped_) fail(ErrorCode::cancelled, "the transfer was stopped", "");
  }

  void stop() { stopped_ = true; }
  [[nodiscard]] bool stopped() const { return stopped_; }

  [[nodiscard]] bool using_disk() const { return using_disk_ > 0; }
  [[nodiscard]] bool flushing() const { return flushing_ > 0; }
  [[nodiscard]] std::uint64_t heartbeats() const {
    return heartbeats_.load(std::memory_order_relaxed);
  }

  TimeAccount time;

 private:
  std::atomic<int> using_disk_ = 0;
  std::atomic<int> flushing_ = 0;
  std::atomic<std::uint64_t> heartbeats_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace weightcast
