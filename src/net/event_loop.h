// The event loop and the objects that live on it. Boost.Asio stays behind this header and
// net/socket.h, so the rest of the project neither sees it nor pays for compiling it.
//
// One rule holds for all of them: they are used and destroyed on the loop's thread, and once one is
// destroyed its callbacks never run. An object may therefore hand `this` to callbacks of its own
// members, and may be destroyed from inside one.
#pragma once

#include <functional>
#include <memory>

#include "base/clock.h"
#include "weightcast/error.h"

namespace weightcast {

class EventLoop {
 public:
  // Starts the thread. An exception that escapes a callback goes to `on_error`, on that thread.
  explicit EventLoop(std::function<void(const Error&)> on_error);
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  // Waits until nothing is left to run. Everything on the loop must be destroyed or about to be.
  ~EventLoop();

  // From any thread.
  void post(std::function<void()> task);

  struct Impl;
  [[nodiscard]] const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  std::shared_ptr<Impl> impl_;
};

// Posts to a Scope from any thread. Safe to use after the scope, or the loop itself, is gone.
using Poster = std::function<void(std::function<void()>)>;

// Lets other threads, and later turns of the loop, call back into its owner only while that lives.
class Scope {
 public:
  explicit Scope(EventLoop& loop);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  [[nodiscard]] const Poster& poster() const { return poster_; }
  void post(std::function<void()> task) const { poster_(std::move(task)); }

 private:
  struct Gate;
  std::shared_ptr<Gate> gate_;
  Poster poster_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  // Each replaces whatever was set before.
  void after(Seconds delay, std::function<void()> callback);
  void every(Seconds period, std::function<void()> callback);
  void cancel();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace weightcast
