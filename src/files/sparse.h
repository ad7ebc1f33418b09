// Keeping a file's holes off the disk.
#pragma once

#include <cstdint>
#include <span>

#include "files/file.h"

namespace weightcast {

// Writes only the blocks that are not all zero.
void write_sparsely(const File& file, std::uint64_t offset, std::span<const char> bytes);

// A file that takes fewer blocks than its size has holes, or else its file system compresses it,
// as ZFS does. This counts only the holes.
std::uint64_t real_hole_bytes(const File& file, const Status& status);

}  // namespace weightcast
