#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/threads.h"

namespace weightcast {

struct ThreadPool::State {
  // So that an agent, or a group that stays, does not keep the threads of its busiest moment.
  static constexpr std::chrono::seconds kLongestIdle{2};

  std::mutex mutex;
  std::condition_variable job_added;
  std::condition_variable job_ended;
  std::deque<std::function<void()>> queue;
  std::vector<std::thread> threads;
  std::size_t unfinished = 0;
  bool closing = false;

  void work() {
    // sendfile() has no flag against it, and the signal's handler is the user's.
    sigset_t blocked;
    ::sigemptyset(&blocked);
    ::sigaddset(&blocked, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    std::unique_lock lock(mutex);
    while (true) {
      if (!job_added.wait_for(lock, kLongestIdle, [&] { return closing || !queue.empty(); })) {
        const auto self =
            std::ranges::find(threads, std::this_thread::get_id(), &std::thread::get_id);
        self->detach();
        threads.erase(self);
      }
      if (queue.empty()) return;
      std::function<void()> job = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
      --unfinished;
      job_ended.notify_one();
    }
  }
};

ThreadPool::ThreadPool() : state_(std::make_shared<State>()) {}

ThreadPool::~ThreadPool() {
  constexpr std::chrono::milliseconds kTimeout{500};
  std::unique_lock lock(state_->mutex);
  state_->closing = true;
  state_->job_added.notify_all();
  const bool idle =
      state_->job_ended.wait_for(lock, kTimeout, [&] { return state_->unfinished == 0; });
  lock.unlock();
  for (std::thread& thread : state_->threads) {
    if (idle) {
      thread.join();
    } else {
      thread.detach();
    }
  }
}

void ThreadPool::run(std::function<void()> job) {
  {
    const std::scoped_lock lock(state_->mutex);
    if (state_->unfinished == state_->threads.size()) {
      // Room first, since a thread that is dropped while it runs ends the process.
      state_->threads.reserve(state_->threads.size() + 1);
      state_->threads.push_back(start_thread([state = state_] { state->work(); }));
    }
    state_->queue.push_back(std::move(job));
    ++state_->unfinished;
  }
  state_->job_added.notify_one();
}

// A helper that starts late finds no index left, so nobody waits for a thread to wake up.
void ThreadPool::for_each(std::size_t count, std::size_t helpers,
                          const std::function<void(std::size_t)>& visit) {
  struct Shared {
    std::atomic<std::size_t> next = 0;
    std::atomic<std::size_t> done = 0;
    std::atomic<bool> failed = false;
    std::exception_ptr failure;
  };
  const auto shared = std::make_shared<Shared>();
  const auto work = [shared, count, &visit] {
    for (std::size_t index = shared->next++; index < count; index = shared->next++) {
      try {
        if (!shared->failed) visit(index);
      } catch (...) {
        if (!shared->failed.exchange(true)) shared->failure = std::current_exception();
      }
      if (++shared->done == count) shared->done.notify_one();
    }
  };
  try {
    for (std::size_t started = 0; started < helpers && started + 1 < count; ++started) run(work);
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
  }
  work();
  for (std::size_t done = 0; (done = shared->done) < count;) shared->done.wait(done);
  if (shared->failure) std::rethrow_exception(shared->failure);
}

}  // namespace weightcast
