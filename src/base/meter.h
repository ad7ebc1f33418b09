// Where the time of a transfer's threads goes.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/clock.h"
#include "base/pinned.h"

namespace weightcast {

// Summed over threads. Thread-safe.
class TimeAccount {
 public:
  void add(const Waited& more);
  [[nodiscard]] Waited total() const;

 private:
  std::atomic<double> disk_ = 0;
  std::atomic<double> parent_ = 0;
  std::atomic<double> cpu_ = 0;
};

// While it lives, the calling thread's time goes to an account. Running, and queueing for a core,
// count as the CPU's whatever the thread is doing: writing to the page cache is no wait for a disk.
// The rest counts for the phase that the thread is in.
class Meter : Pinned {
 public:
  enum class Phase : std::uint8_t { idle, disk, parent, receiver };  // the last two are links

  // Both do nothing on a thread that has no Meter.
  class During : Pinned {
   public:
    explicit During(Phase phase);
    ~During();

   private:
    Phase before_ = Phase::idle;
  };
  // For how long the thread has run since the last call, to within a few milliseconds.
  static Seconds take_running_time();

  // How the time since the last call was spent, less running, queueing for a core, and the disk. It
  // is empty until that is at least `least`, since finding out takes several system calls.
  struct Sleep {
    Seconds span{};
    Seconds on_links{};
    Seconds idle{};

    void operator+=(const Sleep& more) {
      *this = {span + more.span, on_links + more.on_links, idle + more.idle};
    }
  };
  static Sleep take_sleep(Seconds least = {});

  explicit Meter(TimeAccount& account);
  ~Meter();

 private:
  Phase enter(Phase phase);
  void settle();

  TimeAccount& account_;
  Phase phase_ = Phase::idle;
  Clock::time_point since_ = Clock::now();
  Clock::time_point settled_ = since_;
  Seconds ran_until_;
  Seconds running_{};
  Seconds untaken_{};
  Sleep sleep_;
  std::array<Seconds, 4> not_running_{};  // by Phase, since it was settled
};

}  // namespace weightcast
