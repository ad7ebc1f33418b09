#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/layout.h"
#include "files/file.h"

namespace weightcast {

// Bytes by chunk. The first are kept in memory, and the rest in a file that has no name, so that
// nothing is left however the process ends. Thread-safe.
class Spool {
 public:
  // All in memory.
  Spool() = default;
  // The file is made in `folder` when it is needed, and takes no more than `room`.
  Spool(std::string folder, std::uint64_t room) : folder_(std::move(folder)), room_(room) {}

  // False if they do not fit, or the file system has no such files.
  bool put(ChunkId chunk, std::span<const char> bytes);
  // Throws Failure (destination).
  std::span<char> get(ChunkId chunk, std::span<char> buffer) const;

 private:
  struct Place {
    std::uint64_t offset = 0;
    std::uint32_t length = 0;
    bool in_file = false;
  };

  std::string folder_;
  std::uint64_t room_ = 0;
  mutable std::mutex mutex_;
  std::string memory_;
  std::unique_ptr<File> file_;
  std::uint64_t file_bytes_ = 0;
  std::unordered_map<ChunkId, Place> places_;
};

}  // namespace weightcast
