#include "base/thread_pool.h"

#include <algorithm>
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

}  // namespace weightcast
