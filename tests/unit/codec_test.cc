// The codec as a whole. tests/codec holds each version of its kernels against the plain one.
#include <rapidcheck.h>

#include "../codec/samples.h"
#include "codec/compressor.h"
#include "support.h"

namespace weightcast {
namespace {

namespace samples = codec::samples;

constexpr std::size_t kChunkOfWeights = 256 << 10;

// The share of its size that the chunk takes on the wire, once it has been seen to come back.
double wire_share(const std::string& chunk) {
  codec::Compressor compressor;
  const std::span<const char> result = compressor.compress(chunk);
  if (result.empty()) return 1;
  const std::vector<char> coded(result.begin(), result.end());
  std::vector<char> back(chunk.size());
  if (!compressor.decompress(coded, back) || !std::ranges::equal(back, chunk))
    throw std::logic_error("the chunk has not come back");
  return static_cast<double>(coded.size()) / static_cast<double>(chunk.size());
}

TEST(Codec, AnyMixtureComesBackAndNeverGrows) {
  EXPECT_TRUE(rc::check([](unsigned seed) {
    std::mt19937 random(seed);
    std::string chunk;
    for (auto parts = 1 + (random() % 3); parts > 0; --parts)
      chunk += samples::any(random() % (100'000U >> (random() % 8)), random);
    RC_ASSERT(wire_share(chunk) <= 1);
  }));
}

TEST(Codec, EveryShortLengthComesBackAtEveryOffset) {
  std::mt19937 random;
  for (const auto format : {samples::kBf16, samples::kBf16InFp32}) {
    const std::string weights = samples::weights(format, 1024, random, 8);
    for (std::size_t offset = 0; offset < 4; ++offset) {
      for (std::size_t length = 0; length < 700; ++length)
        EXPECT_LE(wire_share(weights.substr(offset, length)), length < 600 ? 1 : 0.9);
    }
  }
}

// These exponents have 2.5 bits of entropy, and all other bits are noise or zero.
TEST(Codec, FindsEachFormatAtEachOffset) {
  std::mt19937 random;
  for (const auto format : {samples::kBf16, samples::kFp16, samples::kFp32, samples::kBf16InFp32,
                            samples::kFp16InFp32, samples::kE4m3, samples::kE5m2}) {
    const double bits = 1 + format.exponent + format.mantissa + format.padding;
    const std::string weights = samples::weights(format, kChunkOfWeights + 4, random);
    for (std::size_t offset = 0; offset < 4; ++offset) {
      EXPECT_LT(wire_share(weights.substr(offset, kChunkOfWeights)),
                (1 + 2.8 + format.mantissa) / bits)
          << format.exponent << " and " << format.mantissa << " bits, at " << offset;
    }
  }
}

TEST(Codec, AChunkOfSeveralTensorsCostsLittleMoreThanTheyDoApart) {
  std::mt19937 random;
  const std::vector parts{samples::text(kChunkOfWeights + 1, random),
                          samples::weights(samples::kBf16, kChunkOfWeights + 30'000, random) + "x",
                          samples::weights(samples::kFp32, kChunkOfWeights, random),
                          samples::noise(kChunkOfWeights - 7, random)};
  std::string chunk;
  double apart = 0;
  for (const std::string& part : parts) {
    chunk += part;
    apart += wire_share(part) * static_cast<double>(part.size());
  }
  EXPECT_LT(wire_share(chunk), (apart / static_cast<double>(chunk.size())) + 0.02);
}

TEST(Codec, TextAndZerosShrinkAndNoiseIsLeftAlone) {
  std::mt19937 random;
  EXPECT_LT(wire_share(samples::text(kChunkOfWeights, random)), 0.2);
  EXPECT_LT(wire_share(std::string(kChunkOfWeights, '\0')), 0.001);
  EXPECT_EQ(wire_share(samples::noise(kChunkOfWeights, random)), 1);
}

TEST(Codec, RefusesWhatIsCutShortTooLongOrOfAnotherVersion) {
  std::mt19937 random;
  codec::Compressor compressor;
  for (std::string chunk :
       {samples::weights(samples::kBf16, 1000, random), samples::text(1000, random)}) {
    const std::span<const char> result = compressor.compress(chunk);
    const std::string coded(result.begin(), result.end());
    ASSERT_TRUE(compressor.decompress(coded, chunk));
    for (std::size_t length = 0; length < coded.size(); ++length)
      EXPECT_FALSE(compressor.decompress(coded.substr(0, length), chunk)) << length;
    EXPECT_FALSE(compressor.decompress(coded + '\0', chunk));
    EXPECT_FALSE(compressor.decompress('\2' + coded.substr(1), chunk));
    EXPECT_FALSE(compressor.decompress(coded, std::span(chunk).subspan(2)));
    chunk += "..";
    EXPECT_FALSE(compressor.decompress(coded, chunk));
  }
}

TEST(Codec, ReadsWhatVersion1Wrote) {
  std::size_t chunks = 0;
  for (const auto& item :
       std::filesystem::directory_iterator(WEIGHTCAST_TESTS_FOLDER "/formats/compression-v1")) {
    std::filesystem::path path = item.path();
    if (path.extension() != ".coded") continue;
    const std::string coded = content_of(path);
    const std::string plain = content_of(path.replace_extension(".plain"));
    for (const codec::Kernels* kernels : codec::supported_kernels()) {
      std::string back(plain.size(), '\0');
      EXPECT_TRUE(codec::Compressor(*kernels).decompress(coded, back) && back == plain)
          << path << kernels->name;
    }
    ++chunks;
  }
  EXPECT_GT(chunks, 0U);
}

}  // namespace

}  // namespace weightcast
