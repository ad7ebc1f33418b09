#include "transport/nccl/dedicated_thread.h"

#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>

#include "base/exhaustion.h"
#include "base/fail.h"
#include "base/system.h"

namespace weightcast {

struct DedicatedThread::State {
  // Takes over `owner`, which is a std::shared_ptr<State> on the heap.
  static void* work(void* owner) {
    const std::unique_ptr<std::shared_ptr<State>> kept(static_cast<std::shared_ptr<State>*>(owner));
    (*kept)->serve();
    return nullptr;
  }

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return job != nullptr || ending; });
      lock.unlock();
      if (ending) break;
      try {
        (*job)();
      } catch (const std::exception&) {
        thrown = std::current_exception();
      }
      lock.lock();
      job = nullptr;
      changed.notify_all();
    }
    if (last_job) std::exchange(last_job, nullptr)();
  }

  // From setting `job` or `ending` until `job` is null again, all of this is the thread's.
  std::mutex mutex;
  std::condition_variable changed;
  const std::function<void()>* job = nullptr;
  std::exception_ptr thrown;
  std::function<void()> last_job;
  bool ending = false;
};

DedicatedThread::DedicatedThread() : state_(std::make_shared<State>()) {
  auto* const owner = new std::shared_ptr<State>(state_);
  if (::pthread_create(&thread_, nullptr, &State::work, owner) != 0) {
    delete owner;
    throw Failure(no_thread_error());
  }
}

DedicatedThread::~DedicatedThread() {
  if (state_) end_with(nullptr, Seconds(1));
}

void DedicatedThread::call(const std::function<void()>& job) {
  std::unique_lock lock(state_->mutex);
  state_->job = &job;
  state_->changed.notify_all();
  state_->changed.wait(lock, [&] { return state_->job == nullptr; });
  if (state_->thrown) std::rethrow_exception(std::exchange(state_->thrown, nullptr));
}

void DedicatedThread::end_with(std::function<void()> job, Seconds timeout) {
  const std::shared_ptr<State> state = std::move(state_);
  {
    const std::scoped_lock lock(state->mutex);
    state->last_job = std::move(job);
    state->ending = true;
  }
  state->changed.notify_all();
  const std::int64_t end =
      wall_time_ns() + std::chrono::duration_cast<std::chrono::nanoseconds>(timeout).count();
  const timespec deadline{.tv_sec = end / 1'000'000'000, .tv_nsec = end % 1'000'000'000};
  // Joined, so that a library's own clean-up of the thread is over before the process ends.
  if (::pthread_timedjoin_np(thread_, nullptr, &deadline) != 0) ::pthread_detach(thread_);
}

}  // namespace weightcast
