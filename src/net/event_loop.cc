#include "net/event_loop.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/fail.h"
#include "base/threads.h"
#include "net/loop_impl.h"

namespace weightcast {

EventLoop::EventLoop(std::function<void(const Error&)> on_error) : impl_(std::make_shared<Impl>()) {
  try {
    // This opens Asio's descriptors, at a point where the lack of them can be recognised.
    const boost::asio::steady_timer first(impl_->context);
  } catch (const std::exception&) {
    throw Failure(current_error());
  }
  impl_->thread = start_thread([&context = impl_->context, on_error = std::move(on_error)] {
    while (!context.stopped()) {
      try {
        context.run();
      } catch (const std::exception&) {
        on_error(current_error());
      }
    }
  });
}

EventLoop::~EventLoop() {
  impl_->work.reset();
  impl_->thread.join();
}

void EventLoop::post(Task task) { boost::asio::post(impl_->context, std::move(task)); }

// Asio cannot cancel a wait that has expired and not yet run, so the handler checks for itself.
std::shared_ptr<void> EventLoop::schedule(Seconds delay, Task task) {
  auto timer = std::make_shared<boost::asio::steady_timer>(impl_->context, to_duration(delay));
  timer->async_wait(
      [weak = std::weak_ptr(timer), task = std::move(task)](const boost::system::error_code&) {
        if (!weak.expired()) task();
      });
  return timer;
}

}  // namespace weightcast
