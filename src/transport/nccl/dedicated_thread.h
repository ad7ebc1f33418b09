#pragma once

#include <pthread.h>

#include <functional>
#include <memory>

#include "base/clock.h"
#include "base/pinned.h"

namespace weightcast {

// A thread that runs one job after another and, unlike a pool's, stays however long it is idle. One
// caller at a time may use it.
class DedicatedThread : Pinned {
 public:
  // Throws Failure (internal) if the thread cannot be started. Nothing later starts another.
  DedicatedThread();
  ~DedicatedThread();

  // Returns when `job` has ended, and throws what it threw.
  void call(const std::function<void()>& job);
  // Runs a last job, and waits at most `timeout` for the thread to be gone. The job may therefore
  // outlive this object, and must own all that it touches. It must not throw.
  void end_with(std::function<void()> job, Seconds timeout);

 private:
  struct State;
  std::shared_ptr<State> state_;  // null once the thread has been told to end
  pthread_t thread_{};            // since std::thread has no join with a deadline
};

}  // namespace weightcast
