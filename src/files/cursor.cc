#include "files/cursor.h"

#include "files/sparse.h"

namespace weightcast {

Digest Content::digest() const {
  return hole ? digest_of_zeros(static_cast<std::uint32_t>(bytes.size())) : digest_of(bytes);
}

std::optional<Content> read_content(const File& file, const Extent& extent, bool sparse,
                                    std::span<char> buffer) {
  const Content content{.bytes = buffer.first(extent.length),
                        .hole = sparse && file.is_hole(extent.offset, extent.length)};
  if (!content.hole && !file.read_at(extent.offset, content.bytes)) return std::nullopt;
  return content;
}

}  // namespace weightcast
