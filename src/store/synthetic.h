#pragma once

#include <cstdint>
#include <span>

#include "weightcast/report.h"

namespace weightcast {

inline bool skips_reading(BenchMode mode) {
  return mode == BenchMode::sender || mode == BenchMode::memory;
}
inline bool skips_writing(BenchMode mode) {
  return mode == BenchMode::receiver || mode == BenchMode::memory;
}

// Bytes for benchmarks, at the cost of a copy. They are the same in every process, do not compress,
// and differ between any two seeds in every page.
void fill_synthetic(std::span<char> bytes, std::uint64_t seed);

}  // namespace weightcast
