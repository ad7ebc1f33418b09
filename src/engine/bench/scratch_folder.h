#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/blocking_client.h"
#include "files/file.h"

namespace weightcast {

// A benchmark's own folder, and the files that it makes there. Each call waits for a thread that
// can be left behind, so that neither a dead mount nor a large file keeps it from ending. They
// throw Failure. Names are relative to the folder.
class ScratchFolder : Pinned {
 public:
  // Makes a new folder inside `parent`, and removes those of benchmarks that were killed.
  ScratchFolder(const std::string& parent, const BlockingClient::Limits& limits, Seconds timeout);
  ~ScratchFolder();

  [[nodiscard]] std::string path(const std::string& name) const { return own_->path(name); }
  [[nodiscard]] std::uint64_t free_bytes() const { return free_bytes_; }
  // Equal for members whose files take the same room.
  [[nodiscard]] std::uint64_t disk() const { return disk_; }

  // Copies at most so much from the start of the user's file.
  void copy_in(const std::string& path, const std::string& name, std::uint64_t most) const;
  // From now on files are filled with parts of this one, and not with noise.
  void fill_from(std::string name) { sample_ = std::move(name); }

  // Both go as fast as the disk lets them, and return how long they took. Writing ends with a sync.
  Seconds write(const std::string& name, std::uint64_t size, Rank seed) const;
  [[nodiscard]] Seconds read(const std::string& name) const;
  // One that takes no room, for a transfer that never reads it.
  void make_hollow(const std::string& name, std::uint64_t size) const;
  // Drops it from the page cache, so that the next read is the disk's.
  void forget(const std::string& name) const;
  // The bytes that are missing, extra, or not what write() would have written.
  [[nodiscard]] std::uint64_t count_wrong(const std::string& name, std::uint64_t size,
                                          Rank seed) const;
  void remove(const std::string& name) const;

 private:
  using Work = std::function<void(const Directory&, IoWatchdog&)>;
  // `work` must own all that it touches.
  Seconds on_disk(const Work& work) const;
  void wait_for(std::function<void(IoWatchdog&)> work, bool interruptible) const;

  const BlockingClient::Limits& limits_;
  Seconds timeout_;
  std::string name_;
  std::shared_ptr<const Directory> parent_;
  std::shared_ptr<const Directory> own_;
  std::string sample_;  // empty for noise
  std::uint64_t free_bytes_ = 0;
  std::uint64_t disk_ = 0;
};

}  // namespace weightcast
