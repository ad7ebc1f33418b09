#include "engine/background.h"

#include <algorithm>

#include "base/fail.h"

namespace weightcast {
namespace {

constexpr Seconds kWatchPeriod{0.25};
constexpr Seconds kPatienceWhenStopping{3};
// One flush may have to wait for all that the page cache holds.
constexpr int kFlushPatience = 10;

}  // namespace

Seconds patience_with_disk(const Activity& activity, Seconds peer_timeout) {
  const Seconds patience = peer_timeout * (activity.flushing() ? kFlushPatience : 1);
  return activity.stopped() ? std::min(patience, kPatienceWhenStopping) : patience;
}

Error stuck_disk_error(Seconds patience) {
  return make_error(ErrorCode::timeout,
                    fmt::format("the disk has not answered for {:g} s", patience.count()),
                    "check the disk or the mount; if it is only slow, raise --peer-timeout");
}

Background::Background(const Context& context, OnError on_error)
    : context_(context),
      on_error_(std::move(on_error)),
      scope_(context.loop),
      watchdog_(context.loop) {
  watchdog_.every(kWatchPeriod, [this] { watch(); });
}

void Background::run(Job job, Then finally) {
  launch(
      [job = std::move(job)](Activity& activity) {
        const auto using_disk = activity.use_disk();
        return job(activity);
      },
      on_error_, std::move(finally));
}

void Background::run_stream(std::function<void(Activity&)> job, OnError on_error) {
  launch(
      [job = std::move(job)](Activity& activity) {
        job(activity);
        return Then();
      },
      std::move(on_error), {});
}

void Background::launch(Job job, OnError on_error, Then finally) {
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
    context_.pool.run([job = std::move(job), on_error = std::move(on_error), end,
                       activity = activity_]() mutable {
      Then then;
      try {
        const Meter meter(activity->time);
        then = job(*activity);
      } catch (const std::exception&) {
        then = [on_error, error = current_error()] { on_error(error); };
      }
      activity->pulse();
      // Whatever the job kept open is closed before the loop hears that it has ended.
      job = nullptr;
      end(std::move(then));
    });
  } catch (const std::exception&) {
    // Not to the job's own handler, which would take it for a fault of a link or an origin.
    end([this, error = current_error()] { on_error_(error); });
  }
}

void Background::stop() {
  stopped_ = true;
  activity_->stop();
}

void Background::when_idle(Then then) {
  on_idle_ = std::move(then);
  scope_.post([this] { notify_if_idle(); });
}

void Background::notify_if_idle() {
  if (on_idle_ && (running_ == 0 || stuck_)) std::exchange(on_idle_, {})();
}

void Background::watch() {
  const std::uint64_t pulses = activity_->pulses();
  const bool moved = std::exchange(last_pulses_, pulses) != pulses;
  // A job that has been told to stop may also be stuck in a library, or in a GPU's driver.
  const bool is_awaited = stopped_ ? running_ > 0 : activity_->using_disk();
  without_pulse_ = moved || !is_awaited ? Seconds(0) : without_pulse_ + kWatchPeriod;

  const Seconds patience = patience_with_disk(*activity_, context_.options.peer_timeout);
  if (stuck_ || without_pulse_ <= patience) return;
  stuck_ = true;
  on_error_(stuck_disk_error(patience));
  notify_if_idle();
}

}  // namespace weightcast
