// Threads for one piece of work, where a ThreadPool would be too much. Each call throws Failure,
// with the limits that are set, if a thread cannot be started.
#pragma once

#include <atomic>
#include <future>
#include <system_error>
#include <thread>
#include <vector>

#include "base/exhaustion.h"

namespace weightcast {

template <class Work>
std::thread start_thread(Work work) {
  try {
    return std::thread(std::move(work));
  } catch (const std::system_error&) {
    throw Failure(no_thread_error());
  }
}

// The future's destructor waits for the work.
template <class Work>
auto start_awaited(Work work) {
  try {
    return std::async(std::launch::async, std::move(work));
  } catch (const std::system_error&) {
    throw Failure(no_thread_error());
  }
}

// For work that may never end, such as a look at a dead mount. It must own all that it touches.
template <class Work>
auto start_detached(Work work) {
  std::packaged_task<std::invoke_result_t<Work&>()> task(std::move(work));
  auto result = task.get_future();
  start_thread(std::move(task)).detach();
  return result;
}

// Calls `visit` with each index below `count`, and a buffer that is its thread's own. It returns
// when all threads have ended, and throws what the first of them threw.
template <class Visit>
void in_parallel(std::size_t threads, std::uint64_t count, const Visit& visit) {
  std::atomic<std::uint64_t> next = 0;
  std::vector<std::future<void>> workers(threads);
  for (auto& worker : workers) {
    worker = start_awaited([&] {
      std::vector<char> buffer;
      for (std::uint64_t index = next++; index < count; index = next++) visit(index, buffer);
    });
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace weightcast
