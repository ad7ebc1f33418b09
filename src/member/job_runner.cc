#include "member/job_runner.h"

#include <algorithm>

#include "base/fail.h"

namespace weightcast {
namespace {

constexpr Seconds kWatchPeriod{0.25};
constexpr Seconds kTimeoutWhenStopping{3};
// One flush may have to wait for all that the page cache holds.
constexpr int kFlushTimeout = 10;

}  // namespace

Seconds disk_timeout(const IoWatchdog& watchdog, Seconds peer_timeout) {
  const Seconds timeout = peer_timeout * (watchdog.flushing() ? kFlushTimeout : 1);
  return watchdog.stopped() ? std::min(timeout, kTimeoutWhenStopping) : timeout;
}

Error stuck_disk_error(Seconds timeout) {
  return make_error(ErrorCode::timeout,
                    fmt::format("the disk has not answered for {:g} s", timeout.count()),
                    "check the disk or the mount; if it is only slow, raise --peer-timeout");
}

JobRunner::JobRunner(const Context& context, OnError on_error)
    : context_(context),
      on_error_(std::move(on_error)),
      scope_(context.loop),
      stall_check_(context.loop) {
  stall_check_.every(kWatchPeriod, [this] { watch(); });
}

void JobRunner::run(Job job, Then finally) {
  ++on_disk_;
  launch(
      [job = std::move(job)](IoWatchdog& watchdog) {
        const auto using_disk = watchdog.use_disk();
        return job(watchdog);
      },
      on_error_,
      [this, finally = std::move(finally)] {
        --on_disk_;
        if (finally) finally();
      });
}

void JobRunner::run_stream(std::function<void(IoWatchdog&)> job, OnError on_error) {
  launch(
      [job = std::move(job)](IoWatchdog& watchdog) {
        job(watchdog);
        return Then();
      },
      std::move(on_error), {});
}

void JobRunner::launch(Job job, OnError on_error, Then finally) {
  const auto end = [this, finally = std::move(finally), post = poster()](Then then) {
    post([this, then = std::move(then), finally] {
      --running_;
      if (then) then();
      if (finally) finally();
      notify_if_idle();
    });
  };
  ++running_;
  try {
    context_.loop.run_blocking([job = std::move(job), on_error = std::move(on_error), end,
                                watchdog = watchdog_, measures = context_.measures_time]() mutable {
      Then then;
      try {
        std::optional<Meter> meter;
        if (measures) meter.emplace(watchdog->time);
        then = job(*watchdog);
      } catch (const std::exception&) {
        then = [on_error, error = current_error()] { on_error(error); };
      }
      watchdog->heartbeat();
      // Whatever the job kept open is closed before the loop hears that it has ended.
      job = nullptr;
      end(std::move(then));
    });
  } catch (const std::exception&) {
    // Not to the job's own handler, which would take it for a fault of a link or an origin.
    end([this, error = current_error()] { on_error_(error); });
  }
}

void JobRunner::stop() {
  stopped_ = true;
  watchdog_->stop();
}

void JobRunner::when_idle(Then then) {
  on_idle_ = std::move(then);
  scope_.post([this] { notify_if_idle(); });
}

void JobRunner::notify_if_idle() {
  if (on_idle_ && (running_ == 0 || stuck_)) std::exchange(on_idle_, {})();
}

void JobRunner::watch() {
  const std::uint64_t heartbeats = watchdog_->heartbeats();
  const bool moved = std::exchange(last_heartbeats_, heartbeats) != heartbeats;
  // A job that has been told to stop may also be stuck in a library, or in a GPU's driver.
  const bool is_awaited = stopped_ ? running_ > 0 : on_disk_ > 0 || watchdog_->using_disk();
  without_heartbeat_ = moved || !is_awaited ? Seconds(0) : without_heartbeat_ + kWatchPeriod;

  const Seconds timeout = disk_timeout(*watchdog_, context_.options.peer_timeout);
  if (stuck_ || without_heartbeat_ <= timeout) return;
  stuck_ = true;
  on_error_(stuck_disk_error(timeout));
  notify_if_idle();
}

}  // namespace weightcast
