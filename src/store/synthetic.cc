#include "store/synthetic.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

namespace weightcast {

void fill_synthetic(std::span<char> bytes, std::uint64_t seed) {
  constexpr std::size_t kPage = 4096;
  static const auto& kNoise = *[] {
    auto* const noise = new std::vector<char>(256 << 10);
    std::ranges::generate(
        *noise, [random = std::mt19937()]() mutable { return static_cast<char>(random()); });
    return noise;
  }();
  for (std::size_t offset = 0; offset < bytes.size(); offset += kNoise.size())
    std::memcpy(&bytes[offset], kNoise.data(), std::min(kNoise.size(), bytes.size() - offset));
  for (std::size_t offset = 0; offset < bytes.size(); offset += kPage) {
    const std::uint64_t stamp = seed + (std::uint64_t{offset} << 32);
    std::memcpy(&bytes[offset], &stamp, std::min(sizeof stamp, bytes.size() - offset));
  }
}

}  // namespace weightcast
