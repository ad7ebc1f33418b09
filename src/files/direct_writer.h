#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/thread_pool.h"
#include "core/layout.h"
#include "files/destination.h"

namespace weightcast {

// Writes staged files with direct I/O, which spares the kernel a fresh page and a copy for each
// page of a file. In the page cache's place stands a ring of buffers. Neighbouring chunks share a
// buffer, several buffers are written at once, and a relay reads the latest chunks from them.
//
// Extents must be whole pages. Thread-safe. A write that fails makes the next write() or wait()
// throw Failure (destination), and its chunks stay readable here.
class DirectWriter : Pinned {
 public:
  static std::size_t page_bytes();

  DirectWriter(std::shared_ptr<const Destination> destination, Granularity granularity);

  // Whether the file system takes such writes. It tries one, so the file must hold nothing yet.
  [[nodiscard]] bool can_write(const Entry& entry) const;
  // Copies the bytes, and waits only for a buffer. The staged file must exist.
  void write(const Entry& entry, const Extent& extent, std::span<const char> bytes);
  // For what write() has taken. False if it has left the ring, and so is in the file.
  [[nodiscard]] bool read(const Extent& extent, std::span<char> out);
  // Until what write() has taken of this entry, or of all, is in the files. No more of it may come.
  void wait(std::optional<EntryId> entry, IoWatchdog& watchdog);

 private:
  struct Buffer;
  struct Ring;

  // These need the ring's lock.
  Buffer& buffer_for(const Entry& entry, const Extent& extent, std::unique_lock<std::mutex>& lock);
  void close(Buffer& buffer);
  void start_if_ready(Buffer& buffer);

  std::shared_ptr<Ring> ring_;  // shared with the threads, which may be stuck in a dead mount
  ThreadPool threads_;
};

}  // namespace weightcast
