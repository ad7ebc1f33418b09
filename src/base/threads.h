// Threads for one piece of work, where a ThreadPool would be too much.
#pragma once

#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace weightcast {

// For work that may never end, such as a look at a dead mount. It must own all that it touches.
template <class Work>
auto start_detached(Work work) {
  std::packaged_task<std::invoke_result_t<Work&>()> task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

// Calls `visit` with each index below `count`, and a buffer that is its thread's own. It returns
// when all threads have ended, and throws what the first of them threw.
template <class Visit>
void in_parallel(std::size_t threads, std::uint64_t count, const Visit& visit) {
  std::atomic<std::uint64_t> next = 0;
  std::vector<std::future<void>> workers(threads);
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      std::vector<char> buffer;
      for (std::uint64_t index = next++; index < count; index = next++) visit(index, buffer);
    });
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace weightcast
