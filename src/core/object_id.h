#pragma once

#include <compare>
#include <cstdint>

namespace weightcast {

// Names the content of one file of the cluster cache, the same on every agent.
struct ObjectId {
  std::uint64_t high = 0;
  std::uint64_t low = 0;
  std::uint64_t size = 0;  // in bytes

  auto operator<=>(const ObjectId&) const = default;
};

}  // namespace weightcast
