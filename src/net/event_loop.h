// Boost.Asio stays behind this header and net/socket.h, so the rest of the project neither sees it
// nor pays for compiling it.
#pragma once

#include "base/scheduler.h"
#include "base/thread_pool.h"
#include "weightcast/error.h"

namespace weightcast {

class EventLoop final : public Scheduler {
 public:
  // Starts the thread. An exception that escapes a callback goes to `on_error`, on that thread.
  explicit EventLoop(std::function<void(const Error&)> on_error);
  // Waits until nothing is left to run. Everything on the loop must be destroyed or about to be.
  ~EventLoop() override;

  [[nodiscard]] Clock::time_point now() const override { return Clock::now(); }
  void post(Task task) override;
  std::shared_ptr<void> schedule(Seconds delay, Task task) override;
  void run_blocking(Task job) override { pool_.run(std::move(job)); }

  struct Impl;
  [[nodiscard]] const std::shared_ptr<Impl>& impl() const { return impl_; }

 private:
  ThreadPool pool_;
  std::shared_ptr<Impl> impl_;
};

}  // namespace weightcast
