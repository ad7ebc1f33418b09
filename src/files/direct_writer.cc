#include "files/direct_writer.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <deque>

#include "base/copy_bytes.h"
#include "base/dma_memory.h"

namespace weightcast {
namespace {

constexpr std::size_t kRingBytes = 64 << 20;
constexpr std::size_t kLeastBufferBytes = 256 << 10;
constexpr std::size_t kWritesAtOnce = 8;
// Writes that make a file longer go one at a time, so it is made longer ahead of them. Not to its
// full size at once, since a run that resumes would have to check all of that.
constexpr std::uint64_t kAllocationStep = 256 << 20;

File open_directly(const Destination& destination, const std::string& path) {
  File file = destination.area().tree().open_to_write(path, false);
  file.bypass_page_cache();
  return file;
}

}  // namespace

struct DirectWriter::Buffer {
  enum class State : std::uint8_t { written, open, closed, writing };

  [[nodiscard]] std::uint64_t end() const { return held.offset + held.length; }

  std::span<char> memory;
  State state = State::written;
  Extent held;
  std::string path;
  std::uint64_t file_bytes = 0;
  int copying = 0;  // threads that use `memory` without the lock
};

struct DirectWriter::Ring {
  void write_out(const Buffer& buffer) const {
    const File file = open_directly(*destination, buffer.path);
    const std::uint64_t steps = (buffer.end() + kAllocationStep - 1) / kAllocationStep;
    file.allocate_up_to(std::min(steps * kAllocationStep, buffer.file_bytes));
    file.write_at(buffer.held.offset, buffer.memory.first(buffer.held.length));
  }

  void work() {
    std::unique_lock lock(mutex);
    while (!queue.empty()) {
      Buffer& buffer = *queue.front();
      queue.pop_front();
      lock.unlock();
      std::exception_ptr thrown;
      try {
        write_out(buffer);
      } catch (...) {
        thrown = std::current_exception();
      }
      lock.lock();
      if (!failure) failure = thrown;
      buffer.state = Buffer::State::written;
      changed.notify_all();
    }
    --workers;
  }

  std::shared_ptr<const Destination> destination;
  DmaMemory memory{kRingBytes};
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Buffer> buffers;
  std::size_t oldest = 0;
  std::deque<Buffer*> queue;
  std::size_t workers = 0;
  std::exception_ptr failure;
};

std::size_t DirectWriter::page_bytes() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

DirectWriter::DirectWriter(std::shared_ptr<const Destination> destination, Granularity granularity)
    : ring_(std::make_shared<Ring>()) {
  ring_->destination = std::move(destination);
  const std::size_t each =
      std::max<std::size_t>(std::bit_ceil(granularity.batch_bytes), kLeastBufferBytes);
  for (std::size_t at = 0; at < kRingBytes; at += each)
    ring_->buffers.push_back({.memory = ring_->memory.bytes().subspan(at, each)});
}

bool DirectWriter::can_write(const Entry& entry) const {
  try {
    open_directly(*ring_->destination, entry.path).write_at(0, DmaMemory(page_bytes()).bytes());
    return true;
  } catch (const Failure&) {
    return false;
  }
}

void DirectWriter::write(const Entry& entry, const Extent& extent, std::span<const char> bytes) {
  std::unique_lock lock(ring_->mutex);
  Buffer& buffer = buffer_for(entry, extent, lock);
  const auto room = buffer.memory.subspan(buffer.held.length);
  buffer.held.length += extent.length;
  ++buffer.copying;
  lock.unlock();
  copy_bytes(bytes, room);
  lock.lock();
  --buffer.copying;
  room.size() == bytes.size() ? close(buffer) : start_if_ready(buffer);
}

DirectWriter::Buffer& DirectWriter::buffer_for(const Entry& entry, const Extent& extent,
                                               std::unique_lock<std::mutex>& lock) {
  std::vector<Buffer>& buffers = ring_->buffers;
  const auto continued = std::ranges::find_if(buffers, [&](const Buffer& buffer) {
    return buffer.state == Buffer::State::open && buffer.held.entry == extent.entry &&
           buffer.end() == extent.offset &&
           buffer.held.length + extent.length <= buffer.memory.size();
  });
  if (continued != buffers.end()) return *continued;
  ring_->changed.wait(lock, [&] {
    const Buffer& oldest = buffers[ring_->oldest];
    return ring_->failure || (oldest.state == Buffer::State::written && oldest.copying == 0);
  });
  if (ring_->failure) std::rethrow_exception(ring_->failure);
  Buffer& taken = buffers[ring_->oldest];
  ring_->oldest = (ring_->oldest + 1) % buffers.size();
  // One that has not filled up in half a turn is written now, so that it is free when its turn
  // comes.
  close(buffers[(ring_->oldest + (buffers.size() / 2)) % buffers.size()]);
  return taken = {.memory = taken.memory,
                  .state = Buffer::State::open,
                  .held = {.entry = extent.entry, .offset = extent.offset},
                  .path = entry.path,
                  .file_bytes = entry.size};
}

void DirectWriter::close(Buffer& buffer) {
  if (buffer.state == Buffer::State::open) buffer.state = Buffer::State::closed;
  start_if_ready(buffer);
}

void DirectWriter::start_if_ready(Buffer& buffer) {
  if (buffer.state != Buffer::State::closed || buffer.copying > 0) return;
  if (ring_->workers < kWritesAtOnce) {
    try {
      threads_.run([ring = ring_] { ring->work(); });
      ++ring_->workers;
    } catch (const Failure&) {
      if (ring_->workers == 0) {
        ring_->failure = std::current_exception();
        buffer.state = Buffer::State::written;
        ring_->changed.notify_all();
        return;
      }
    }
  }
  buffer.state = Buffer::State::writing;
  ring_->queue.push_back(&buffer);
}

bool DirectWriter::read(const Extent& extent, std::span<char> out) {
  std::unique_lock lock(ring_->mutex);
  const auto found = std::ranges::find_if(ring_->buffers, [&](const Buffer& buffer) {
    return buffer.held.entry == extent.entry && buffer.held.offset <= extent.offset &&
           extent.offset < buffer.end();
  });
  if (found == ring_->buffers.end()) return false;
  const auto bytes = found->memory.subspan(extent.offset - found->held.offset, extent.length);
  ++found->copying;
  lock.unlock();
  copy_bytes(bytes, out);
  lock.lock();
  --found->copying;
  start_if_ready(*found);
  ring_->changed.notify_all();
  return true;
}

void DirectWriter::wait(std::optional<EntryId> entry, IoWatchdog& watchdog) {
  const auto is_pending = [&](const Buffer& buffer) {
    return buffer.state != Buffer::State::written &&
           buffer.held.entry == entry.value_or(buffer.held.entry);
  };
  std::unique_lock lock(ring_->mutex);
  for (Buffer& buffer : ring_->buffers) {
    if (is_pending(buffer)) close(buffer);
  }
  for (const Buffer& buffer : ring_->buffers) {
    ring_->changed.wait(lock, [&] { return !is_pending(buffer); });
    watchdog.heartbeat();
  }
  if (ring_->failure) std::rethrow_exception(ring_->failure);
}

}  // namespace weightcast
