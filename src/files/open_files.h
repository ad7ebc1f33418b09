#pragma once

#include <optional>

#include "base/dma_memory.h"
#include "files/file.h"
#include "store/store.h"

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

// What a Cursor keeps. This is why the number of open descriptors depends on the number of threads,
// and not on the tree.
struct OpenFiles {
  LastFile source;
  LastFile existing;
  LastFile staged;
  LastFile staged_directly;
  std::optional<DmaMemory> direct_buffer;
  LastFile writing;
  std::uint64_t unflushed_bytes = 0;
};

// Empty if the file ends first. Only a `sparse` file is searched for holes.
inline std::optional<Content> read_content(const File& file, const Extent& extent, bool sparse,
                                           std::span<char> buffer) {
  const Content content{.bytes = buffer.first(extent.length),
                        .hole = sparse && file.is_hole(extent.offset, extent.length)};
  if (!content.hole && !file.read_at(extent.offset, content.bytes)) return std::nullopt;
  return content;
}

}  // namespace weightcast
