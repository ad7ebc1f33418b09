#include "engine/exchange/stream_gate.h"

#include <utility>

#include "core/limits.h"

namespace weightcast {

void StreamGate::attach(const std::shared_ptr<StreamHalf>& stream) {
  const std::scoped_lock lock(mutex_);
  stream_ = stream;
}

void StreamGate::push(const ChunkList& chunks) {
  if (chunks.empty()) return;
  {
    const std::scoped_lock lock(mutex_);
    queue_.insert(queue_.end(), chunks.begin(), chunks.end());
  }
  changed_.notify_one();
}

void StreamGate::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  if (const auto stream = stream_.lock()) stream->interrupt();
  changed_.notify_one();
}

Flow StreamGate::take_flow() {
  const std::scoped_lock lock(mutex_);
  flow_.strained = !queue_.empty();
  return std::exchange(flow_, {});
}

void StreamGate::count(std::uint64_t bytes, Seconds on_disk) {
  const std::scoped_lock lock(mutex_);
  flow_.bytes += bytes;
  flow_.on_disk += on_disk;
}

ChunkList StreamGate::pop_batch(const Layout& layout) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || !queue_.empty(); });
  ChunkList batch;
  std::uint64_t bytes = 0;
  while (!closed_ && !queue_.empty() && batch.size() < limits::kChunksPerBatch) {
    bytes += layout.extent(queue_.front()).length;
    if (bytes > layout.granularity().batch_bytes) break;
    batch.push_back(queue_.front());
    queue_.pop_front();
  }
  return batch;
}

bool StreamGate::wait_until(Clock::time_point time) {
  std::unique_lock lock(mutex_);
  if (time > Clock::now()) changed_.wait_until(lock, time, [&] { return closed_; });
  return !closed_;
}

}  // namespace weightcast
