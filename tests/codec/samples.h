// Made-up bytes of the kinds that the codec meets. They need only the standard library, since they
// are also built for other CPUs.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

namespace weightcast::codec::samples {

inline std::string noise(std::size_t bytes, std::mt19937& random) {
  std::string made;
  while (made.size() < bytes) made += static_cast<char>(random());
  return made;
}

// A floating-point format. `padding` zero bits follow the mantissa.
struct Format {
  unsigned exponent = 0;
  unsigned mantissa = 0;
  unsigned padding = 0;
};

inline constexpr Format kBf16{8, 7};
inline constexpr Format kFp16{5, 10};
inline constexpr Format kFp32{8, 23};
inline constexpr Format kBf16InFp32{8, 7, 16};
inline constexpr Format kFp16InFp32{8, 10, 13};
inline constexpr Format kE4m3{4, 3};
inline constexpr Format kE5m2{5, 2};

// As in a trained layer, each smaller exponent is half as likely. One number in `odd_one_in` is a
// zero, a denormal, an infinity or a NaN.
inline std::string weights(Format format, std::size_t bytes, std::mt19937& random,
                           unsigned odd_one_in = 500) {
  const auto bits = [&](unsigned count) {
    return static_cast<std::uint32_t>(random()) >> (32 - count);
  };
  const unsigned all_ones = (1U << format.exponent) - 1;
  std::string made;
  while (made.size() < bytes) {
    unsigned exponent =
        (all_ones / 2) + 3 - static_cast<unsigned>(std::countr_zero(bits(32) | 256U)) + bits(1);
    std::uint32_t mantissa = bits(format.mantissa);
    if (random() % odd_one_in == 0) {
      exponent = bits(1) * all_ones;
      mantissa *= bits(1);
    }
    const std::uint32_t number =
        ((((bits(1) << format.exponent) | exponent) << format.mantissa) | mantissa)
        << format.padding;
    for (unsigned shift = 0; shift < 1 + format.exponent + format.mantissa + format.padding;
         shift += 8)
      made += static_cast<char>(number >> shift);
  }
  return made;
}

// A later version of such numbers, in which one in `one_in` has moved by up to `most` units.
inline std::string moved(Format format, std::string numbers, unsigned one_in, unsigned most,
                         std::mt19937& random) {
  const std::size_t size = (1 + format.exponent + format.mantissa + format.padding) / 8;
  for (std::size_t at = 0; at + size <= numbers.size(); at += size) {
    if (random() % one_in != 0) continue;
    std::uint32_t number = 0;
    std::memcpy(&number, &numbers[at], size);
    const auto step = static_cast<std::uint32_t>(1 + (random() % most)) << format.padding;
    number = random() % 2 == 0 ? number + step : number - step;
    std::memcpy(&numbers[at], &number, size);
  }
  return numbers;
}

inline std::string text(std::size_t bytes, std::mt19937& random) {
  const std::vector<std::string> words{R"({"text": ")", "the ",   "weights ", "of ",  "a model ",
                                       "reach ",        "every ", "node",     "\"}\n"};
  std::string made;
  while (made.size() < bytes) made += words[random() % words.size()];
  return made;
}

// Exactly so many bytes, of a kind chosen at random, and starting anywhere in a number.
inline std::string any(std::size_t bytes, std::mt19937& random) {
  const std::vector formats{kBf16, kFp16, kFp32, kBf16InFp32, kFp16InFp32, kE4m3, kE5m2};
  const std::size_t kind = random() % (formats.size() + 4);
  std::string made(bytes + 3, '\0');
  if (kind < formats.size()) {
    made = weights(formats[kind], made.size(), random, 1U << (random() % 16));
  } else if (kind == formats.size()) {
    made = noise(made.size(), random);
  } else if (kind == formats.size() + 1) {
    made = text(made.size(), random);
  } else if (kind == formats.size() + 2) {
    made[random() % made.size()] = 1;  // which a sample misses
  }
  return made.substr(random() % 4, bytes);
}

}  // namespace weightcast::codec::samples
