// Time and callbacks, as the state machines get them: from the event loop in the program, and from
// a fake clock in the simulator.
//
// One rule holds for all objects that live on a scheduler: they are used and destroyed on its
// thread, and once one is destroyed its callbacks never run. An object may therefore hand `this` to
// callbacks of its own members, and may be destroyed from inside one.
#pragma once

#include <functional>
#include <memory>

#include "base/clock.h"
#include "base/pinned.h"

namespace weightcast {

using Task = std::function<void()>;

class Scheduler : public Interface {
 public:
  [[nodiscard]] virtual Clock::time_point now() const = 0;
  // From any thread.
  virtual void post(Task task) = 0;
  // Runs `task` after `delay`, unless the result has been destroyed by then.
  [[nodiscard]] virtual std::shared_ptr<void> schedule(Seconds delay, Task task) = 0;
  // On another thread, as ThreadPool::run().
  virtual void run_blocking(Task job) = 0;
};

// Posts to a Scope from any thread. Safe to use after the scope, or its scheduler, is gone.
using Poster = std::function<void(Task)>;

// Lets other threads, and later turns of the loop, call back into its owner only while that lives.
class Scope : Pinned {
 public:
  explicit Scope(Scheduler& loop);
  ~Scope();

  [[nodiscard]] const Poster& poster() const { return poster_; }
  void post(Task task) const { poster_(std::move(task)); }

 private:
  struct Gate;
  std::shared_ptr<Gate> gate_;
  Poster poster_;
};

class Timer : Pinned {
 public:
  explicit Timer(Scheduler& loop) : loop_(loop) {}

  // Each replaces whatever was set before.
  void after(Seconds delay, Task task) { pending_ = loop_.schedule(delay, std::move(task)); }
  void every(Seconds period, const Task& task);
  void cancel() { pending_.reset(); }

 private:
  Scheduler& loop_;
  std::shared_ptr<void> pending_;
};

}  // namespace weightcast
