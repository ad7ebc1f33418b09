#pragma once

#include <functional>
#include <memory>

#include "base/io_watchdog.h"
#include "control/context.h"

namespace weightcast {

// For how long a disk may give no heartbeat, and what to say then.
Seconds disk_timeout(const IoWatchdog& watchdog, Seconds peer_timeout);
Error stuck_disk_error(Seconds timeout);

// Runs one transfer's blocking work on other threads, brings the results back to the loop, and
// notices when the disk stops answering.
//
// A job may outlive the transfer, so it must own all that it touches. What it returns runs on the
// loop, and only while this object lives, so that may use raw pointers to this object's owner.
class JobRunner {
 public:
  using Then = std::function<void()>;
  using Job = std::function<Then(IoWatchdog&)>;

  // `on_error` hears of a disk that is stuck, of a job that gets no thread, and of each failed job
  // that has no handler of its own.
  JobRunner(const Context& context, OnError on_error);

  // A job that only uses the disk. It is stuck if it gives no heartbeat for the peer timeout.
  // `finally` follows its result or its error.
  void run(Job job, Then finally = {});
  // A job that also waits for the network, and marks its own use of the disk.
  void run_stream(std::function<void(IoWatchdog&)> job, OnError on_error);

  // For a stream to reach the loop while it runs.
  [[nodiscard]] const Poster& poster() const { return scope_.poster(); }
  [[nodiscard]] const OnError& error_handler() const { return on_error_; }

  // Asks all jobs to end, and from now on soon gives up on a silent disk.
  void stop();
  // Calls `then` once no job is left, or the disk is stuck.
  void when_idle(Then then);
  [[nodiscard]] bool busy() const { return running_ > 0; }
  [[nodiscard]] bool stopped() const { return stopped_; }
  // The disk has not answered for a moment.
  [[nodiscard]] bool stalled() const { return without_heartbeat_ > Seconds(0); }
  [[nodiscard]] Waited waited() const { return watchdog_->time.total(); }
  [[nodiscard]] bool stuck() const { return stuck_; }

 private:
  void launch(Job job, OnError on_error, Then finally);
  void watch();
  void notify_if_idle();

  const Context& context_;
  OnError on_error_;
  std::shared_ptr<IoWatchdog> watchdog_ = std::make_shared<IoWatchdog>();
  std::size_t running_ = 0;
  std::size_t on_disk_ = 0;  // of those
  Then on_idle_;
  bool stopped_ = false;
  bool stuck_ = false;
  std::uint64_t last_heartbeats_ = 0;
  Seconds without_heartbeat_{};
  Scope scope_;
  Timer stall_check_;
};

}  // namespace weightcast
