#include "net/event_loop.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <mutex>

#include "base/fail.h"
#include "base/threads.h"
#include "net/loop_impl.h"

namespace weightcast {

EventLoop::EventLoop(std::function<void(const Error&)> on_error) : impl_(std::make_shared<Impl>()) {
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

void EventLoop::post(std::function<void()> task) {
  boost::asio::post(impl_->context, std::move(task));
}

// Only the loop's thread writes `loop`, so that thread reads it without the lock.
struct Scope::Gate {
  std::mutex mutex;
  EventLoop* loop = nullptr;
};

Scope::Scope(EventLoop& loop) : gate_(std::make_shared<Gate>()) {
  gate_->loop = &loop;
  poster_ = [gate = gate_](std::function<void()> task) {
    const std::scoped_lock lock(gate->mutex);
    if (gate->loop == nullptr) return;
    gate->loop->post([gate, task = std::move(task)] {
      if (gate->loop != nullptr) task();
    });
  };
}

Scope::~Scope() {
  const std::scoped_lock lock(gate_->mutex);
  gate_->loop = nullptr;
}

struct Timer::State : std::enable_shared_from_this<State> {
  explicit State(boost::asio::io_context& context) : timer(context) {}

  // Asio cannot cancel a wait that has expired and not yet run, so each setting has a number.
  void wait(Seconds delay, bool repeat, std::function<void()> callback) {
    timer.expires_after(to_duration(delay));
    timer.async_wait([self = shared_from_this(), mine = ++setting, delay, repeat,
                      callback = std::move(callback)](const boost::system::error_code&) {
      if (mine != self->setting) return;
      if (repeat) self->wait(delay, true, callback);
      callback();
    });
  }

  boost::asio::steady_timer timer;
  std::uint64_t setting = 0;
};

Timer::Timer(EventLoop& loop) : state_(std::make_shared<State>(loop.impl()->context)) {}

Timer::~Timer() { cancel(); }  // NOLINT(bugprone-exception-escape): cancelling a timer cannot fail

void Timer::after(Seconds delay, std::function<void()> callback) {
  state_->wait(delay, false, std::move(callback));
}

void Timer::every(Seconds period, std::function<void()> callback) {
  state_->wait(period, true, std::move(callback));
}

void Timer::cancel() {
  ++state_->setting;
  state_->timer.cancel();
}

}  // namespace weightcast
