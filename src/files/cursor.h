#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/digest.h"
#include "core/layout.h"
#include "files/file.h"

namespace weightcast {

// Keeps the file that was used last open, since chunks mostly come in order.
class LastFile {
 public:
  template <class Open>
  const File& get(EntryId entry, const Open& open) {
    if (!file_ || entry_ != entry) {
      file_.reset();
      file_.emplace(open());
      entry_ = entry;
    }
    return *file_;
  }

 private:
  std::optional<File> file_;
  EntryId entry_ = 0;
};

// One thread's open files and scratch memory. This is why the number of open descriptors depends on
// the number of threads, and not on the tree.
struct Cursor {
  LastFile source;
  LastFile existing;
  LastFile staged;
  LastFile writing;
  std::uint64_t unflushed_bytes = 0;
  std::vector<char> scratch;

  std::span<char> buffer(std::size_t size) {
    if (scratch.size() < size) scratch.resize(size);
    return std::span(scratch).first(size);
  }
};

// A chunk's plain bytes, in someone's buffer.
struct Content {
  std::span<char> bytes;
  bool hole = false;  // all zeros, and `bytes` was left as it was

  [[nodiscard]] Digest digest() const;
  // As the FileSink takes it: empty for a hole.
  [[nodiscard]] std::span<const char> to_write() const { return hole ? std::span<char>() : bytes; }
};

// Empty if the file ends first. Only a `sparse` file is searched for holes.
std::optional<Content> read_content(const File& file, const Extent& extent, bool sparse,
                                    std::span<char> buffer);

}  // namespace weightcast
