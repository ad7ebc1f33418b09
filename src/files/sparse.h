// The encodings that keep a file's holes off the wire and off the disk.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/digest.h"
#include "core/batch.h"
#include "files/file.h"

namespace weightcast {

// Drops the blocks of `bytes` that are all zero, in place, if that makes it shorter. Sets the
// header's encoding and length.
void squeeze(std::span<char> bytes, ChunkHeader& header);
// Undoes Encoding::sparse. False if `encoded` does not describe exactly `plain.size()` bytes.
[[nodiscard]] bool expand(std::span<const char> encoded, std::span<char> plain);

// Writes only the blocks that are not all zero.
void write_sparsely(const File& file, std::uint64_t offset, std::span<const char> bytes);

// A file that takes fewer blocks than its size has holes, or else its file system compresses it,
// as ZFS does. This counts only the holes.
std::uint64_t real_hole_bytes(const File& file, const Status& status);

// The digest of so many zeros. The last answer is remembered, on each thread.
Digest digest_of_zeros(std::uint32_t length);

}  // namespace weightcast
