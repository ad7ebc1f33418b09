#pragma once

#include <cstring>
#include <span>

namespace weightcast {

// To the start of `to`, which has room. std::ranges::copy of libstdc++ 12 does this a byte at a
// time.
inline void copy_bytes(std::span<const char> from, std::span<char> to) {
  if (!from.empty()) std::memcpy(to.data(), from.data(), from.size());
}

}  // namespace weightcast
