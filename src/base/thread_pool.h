#pragma once

#include <functional>
#include <memory>

#include "base/pinned.h"

namespace weightcast {

// Runs blocking jobs, each at once: it takes an idle thread or starts one, so callers bound the
// concurrency. Thread-safe.
//
// A thread that is stuck in a dead mount can be neither interrupted nor joined, which the usual
// pools cannot survive. This one's destructor abandons such a thread, so a job must share
// ownership of everything that it touches.
class ThreadPool : Pinned {
 public:
  ThreadPool();
  ~ThreadPool();

  // `job` must not throw. Throws Failure if no thread can be started for it.
  void run(std::function<void()> job);
  // Calls `visit` with each index below `count`, on this thread and on up to `helpers` others.
  // Returns when all calls have, and throws what the first of them threw.
  void for_each(std::size_t count, std::size_t helpers,
                const std::function<void(std::size_t)>& visit);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace weightcast
