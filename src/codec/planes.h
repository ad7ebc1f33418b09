// The body of a segment of numbers. docs/compression-format.md has its layout.
#pragma once

#include <span>
#include <vector>

#include "codec/bytes.h"
#include "codec/tiers.h"

namespace weightcast::codec {

// The most plain bytes in one such segment.
inline constexpr std::size_t kLongestPlanes = 64 << 10;

// One thread at a time may use it. Its working memory, three times kLongestPlanes, is taken on
// first use.
class PlaneCoder {
 public:
  explicit PlaneCoder(const Kernels& kernels) : kernels_(&kernels) {}

  // `plain` holds one or more whole elements. `raw_planes` has a bit for each plane that is not
  // worth a look. `upcoming` is what the caller will read next, which is fetched meanwhile.
  void encode(Element element, unsigned raw_planes, std::span<const Byte> plain, ByteWriter& out,
              std::span<const Byte> upcoming = {});
  // False if `in` does not start with such a segment for as many bytes as `plain` has.
  [[nodiscard]] bool decode(Element element, ByteReader& in, std::span<Byte> plain);

 private:
  // With room for a kernel's overrun.
  Byte* plane(std::size_t index, std::size_t count);
  Byte* spare(std::size_t index);

  void encode_plane(Byte* symbols, std::size_t count, ByteWriter& out,
                    std::span<const Byte>& upcoming);
  std::size_t encode_tier(Tier& tier, Byte mask, const Byte* symbols, std::size_t count,
                          Byte* missed, std::span<const Byte> upcoming);
  void put_packed(unsigned width, Byte* codes, std::size_t count, ByteWriter& out) const;
  bool decode_plane(ByteReader& in, Byte* symbols, std::size_t count);

  const Kernels* kernels_;
  std::vector<Byte> memory_;
};

}  // namespace weightcast::codec
