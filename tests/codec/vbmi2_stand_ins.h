// The two instructions of VBMI2 that the kernels use, from Intel's description of them. Bochs 2.7
// gives other results for both.
#pragma once

#include <immintrin.h>

#include <array>

namespace weightcast::codec::stand_ins {

__attribute__((target("avx512f"))) inline __m512i compress(__mmask64 chosen, __m512i source) {
  std::array<char, 64> from{};
  std::array<char, 64> to{};
  _mm512_storeu_si512(from.data(), source);
  for (unsigned lane = 0, next = 0; lane < 64; ++lane) {
    if (((chosen >> lane) & 1U) != 0) to[next++] = from[lane];
  }
  return _mm512_loadu_si512(to.data());
}

__attribute__((target("avx512f"))) inline __m512i expand(__m512i rest, __mmask64 chosen,
                                                         __m512i source) {
  std::array<char, 64> from{};
  std::array<char, 64> to{};
  _mm512_storeu_si512(from.data(), source);
  _mm512_storeu_si512(to.data(), rest);
  for (unsigned lane = 0, next = 0; lane < 64; ++lane) {
    if (((chosen >> lane) & 1U) != 0) to[lane] = from[next++];
  }
  return _mm512_loadu_si512(to.data());
}

}  // namespace weightcast::codec::stand_ins

#define _mm512_maskz_compress_epi8 weightcast::codec::stand_ins::compress
#define _mm512_mask_expand_epi8 weightcast::codec::stand_ins::expand
