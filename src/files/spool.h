#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/layout.h"
#include "files/file.h"

namespace weightcast {

// Bytes by chunk, in a file that has no name, so that nothing is left however the process ends.
// Thread-safe.
class Spool {
 public:
  // The file is made on first use: in `folder`, or the temporary folder if that is empty or cannot
  // have such files.
  explicit Spool(std::string folder) : folder_(std::move(folder)) {}

  // Both throw Failure (destination).
  void put(ChunkId chunk, std::span<const char> bytes);
  std::span<char> get(ChunkId chunk, std::span<char> buffer) const;

 private:
  struct Place {
    std::uint64_t offset = 0;
    std::size_t length = 0;
  };

  std::string folder_;
  mutable std::mutex mutex_;
  std::unique_ptr<File> file_;
  std::uint64_t end_ = 0;
  std::unordered_map<ChunkId, Place> places_;
};

}  // namespace weightcast
