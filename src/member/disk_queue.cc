#include "member/disk_queue.h"

#include <algorithm>

namespace weightcast {
namespace {

// Long enough to hide the trip through the loop, and short enough to keep the pipeline full.
constexpr std::uint64_t kBytesPerJob = 4 << 20;
constexpr std::size_t kItemsPerJob = 256;

// Takes from the front until the job has enough to do.
std::vector<std::uint32_t> pop_job(std::deque<std::uint32_t>& queue,
                                   const std::function<std::uint64_t(std::uint32_t)>& bytes_of) {
  std::vector<std::uint32_t> items;
  for (std::uint64_t bytes = 0;
       !queue.empty() && bytes < kBytesPerJob && items.size() < kItemsPerJob; queue.pop_front()) {
    items.push_back(queue.front());
    bytes += bytes_of(queue.front());
  }
  return items;
}

}  // namespace

DiskQueue::DiskQueue(JobRunner& jobs, std::shared_ptr<ChunkStore> store, std::size_t workers,
                     Handlers handlers)
    : jobs_(jobs),
      store_(std::move(store)),
      workers_(workers),
      idle_workers_(workers),
      handlers_(std::move(handlers)) {}

void DiskQueue::hash(const ChunkList& chunks) {
  to_hash_.insert(to_hash_.end(), chunks.begin(), chunks.end());
  start_jobs();
}

void DiskQueue::take_locally(const ChunkList& chunks) {
  if (newest_first_) {
    to_take_.insert(to_take_.begin(), chunks.rbegin(), chunks.rend());
  } else {
    to_take_.insert(to_take_.end(), chunks.begin(), chunks.end());
  }
  start_jobs();
}

void DiskQueue::finish(const std::vector<EntryId>& entries) {
  to_finish_.insert(to_finish_.end(), entries.begin(), entries.end());
  start_jobs();
}

void DiskQueue::give_up_destination() {
  to_finish_.clear();
  to_take_.clear();
}

void DiskQueue::start_jobs() {
  while (idle_workers_ > 0 && !jobs_.stopped()) {
    JobRunner::Job job = next_job();
    if (!job) return;
    --idle_workers_;
    jobs_.run(std::move(job), [this] {
      ++idle_workers_;
      start_jobs();
    });
  }
}

ChunkList DiskQueue::pop_chunks(Queue& queue) const {
  return pop_job(queue, [&](ChunkId chunk) { return store_->layout.extent(chunk).length; });
}

JobRunner::Job DiskQueue::next_job() {
  if (!to_hash_.empty()) {
    return [this, store = store_, chunks = pop_chunks(to_hash_)](IoWatchdog& watchdog) {
      Cursor cursor;
      for (const ChunkId chunk : chunks) {
        watchdog.step();
        store->hash(chunk, cursor);
      }
      return [this] { handlers_.on_hashed(); };
    };
  }
  if (!to_finish_.empty()) {
    auto entries =
        pop_job(to_finish_, [&](EntryId id) { return store_->layout.manifest()[id].size; });
    return [this, store = store_, entries = std::move(entries)](IoWatchdog& watchdog) {
      Cursor cursor;
      for (const EntryId entry : entries) store->sink().finish(entry, cursor, watchdog);
      return [this, count = entries.size()] { handlers_.on_finished(count); };
    };
  }
  if (!to_take_.empty()) {
    ChunkList next = pop_chunks(to_take_);
    if (newest_first_) std::ranges::reverse(next);  // a disk reads forwards faster
    return [this, store = store_, chunks = std::move(next)](IoWatchdog& watchdog) {
      Cursor cursor;
      Delivery taken;
      ChunkList missing;
      for (const ChunkId chunk : chunks) {
        watchdog.step();
        if (!store->take_locally(chunk, cursor, taken)) missing.push_back(chunk);
      }
      return [this, taken, missing] { handlers_.on_taken(taken, missing); };
    };
  }
  return {};
}

}  // namespace weightcast
