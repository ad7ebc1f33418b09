// Telling from a sample what kind of bytes a block holds.
#pragma once

#include <span>

#include "codec/kernels.h"

namespace weightcast::codec {

struct Survey {
  enum class Kind : std::uint8_t {
    noise,
    floats,  // an exponent above a noisy mantissa, in which a general compressor finds nothing more
    other,
  };
  Kind kind = Kind::noise;
  Element element = Element::int8;  // never float8, which only a histogram tells from int8
  std::size_t offset = 0;           // of the first whole element
  unsigned noisy_planes = 0;        // a bit for each
};

inline constexpr std::size_t kShortestSurvey = 256;

Survey survey(std::span<const Byte> block);

}  // namespace weightcast::codec
