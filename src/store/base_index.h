#pragma once

#include <map>
#include <mutex>

#include "store/safetensors.h"

namespace weightcast {

// Bytes of a new file, and where in the base their earlier version lies.
struct BaseSpan {
  static constexpr std::uint64_t kSamePath = 0;

  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::uint64_t file = kSamePath;  // or the hash of the path of a safetensors file
  std::uint64_t from = 0;
};

// A base, and where its tensors are. It looks for those when it is first asked. Thread-safe.
class BaseIndex {
 public:
  explicit BaseIndex(std::shared_ptr<const Base> base) : base_(std::move(base)) {}

  // For the header and the tensors of the new safetensors `file` at `path`, in order. A tensor that
  // the base lacks is left out. Nothing if the header cannot be read.
  std::optional<std::vector<BaseSpan>> match(const std::string& path, const ReadableFile& file);
  // Null if the base lacks it. Only a hash comes from a peer, so no peer chooses a path.
  std::unique_ptr<ReadableFile> open(const std::string& new_path, std::uint64_t file);

 private:
  struct Tensor {
    std::uint64_t name = 0;  // its hash
    const std::string* path = nullptr;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
  };

  const std::map<std::uint64_t, std::string>& paths();
  const std::vector<Tensor>& tensors();

  std::shared_ptr<const Base> base_;
  std::mutex matching_;  // so that only one header at a time is in memory
  std::mutex mutex_;     // for filling these, which then never change
  std::optional<std::map<std::uint64_t, std::string>> paths_;
  std::optional<std::vector<Tensor>> tensors_;  // by name
};

}  // namespace weightcast
