#include "base/digest.h"

#include <endian.h>
#include <xxhash.h>

#include <array>
#include <bit>

// The dispatching entry points pick AVX2 or AVX-512 at run time, which is several times faster.
#ifdef WEIGHTCAST_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace weightcast {

Digest digest_of(std::span<const char> bytes) {
  // The dispatcher chooses on its first call, without a lock.
  [[maybe_unused]] static const XXH128_hash_t kChosen = [] {
    const std::array<char, 1024> long_enough{};
    return XXH3_128bits(long_enough.data(), long_enough.size());
  }();
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {.low = hash.low64, .high = hash.high64};
}

Digest chain(Digest so_far, Digest next) {
  const std::array<std::uint64_t, 4> words{htole64(so_far.low), htole64(so_far.high),
                                           htole64(next.low), htole64(next.high)};
  return digest_of(std::bit_cast<std::array<char, sizeof words>>(words));
}

std::uint64_t stable_hash(std::string_view text) { return digest_of(text).low; }

}  // namespace weightcast
