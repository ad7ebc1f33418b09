// A base is an earlier version of a transfer's files, against which deltas are made and applied.
// It is only read, and may change or vanish at any time. Its calls block, and do not throw: what
// cannot be read is not there.
#pragma once

#include <memory>
#include <span>

#include "base/pinned.h"
#include "core/base_sample.h"

namespace weightcast {

class ReadableFile : public Interface {
 public:
  [[nodiscard]] virtual std::uint64_t size() const = 0;
  [[nodiscard]] virtual bool read(std::uint64_t offset, std::span<char> out) const = 0;
};

// Thread-safe.
class Base : public Interface {
 public:
  struct Listed {
    std::string path;
    std::uint64_t size = 0;
  };

  // The files among the first `most` names, those nearest the top first.
  [[nodiscard]] virtual std::vector<Listed> list(std::size_t most) const = 0;
  // Null if there is no such file.
  [[nodiscard]] virtual std::unique_ptr<ReadableFile> open(const std::string& path) const = 0;
};

// Without its names. It has no files if the base has no bytes.
BaseSample sample_of(const Base& base);
bool has_sample(const Base& base, const BaseSample& sample);

}  // namespace weightcast
