#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace weightcast {

// XXH3-128. It finds damage and difference; it does not resist a forger.
struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  bool operator==(const Digest&) const = default;
};

Digest digest_of(std::span<const char> bytes);
// Folds `next` into a running digest. The order matters.
Digest chain(Digest so_far, Digest next);
// A hash of a name that is the same on every machine and in every release.
std::uint64_t stable_hash(std::string_view text);

}  // namespace weightcast
