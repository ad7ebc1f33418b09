// When chunks are compressed, and what a relay keeps of them.
#include "plan/compression_governor.h"
#include "plan/straggler_detector.h"
#include "store/relay_cache.h"
#include "support.h"

namespace weightcast {
namespace {

// One stream as a fluid. Times are in seconds for each plain gigabyte.
struct Pipeline {
  double link = 0;
  double sender = 0.4;
  double receiver = 0.4;
  double compress = 0.2;
  double decompress = 0.1;
  double ratio = 0.67;

  [[nodiscard]] double sending(double share) const { return sender + (share * compress); }
  [[nodiscard]] double receiving(double share) const { return receiver + (share * decompress); }
  [[nodiscard]] double time(double share) const {
    return std::max({link * (1 - (share * (1 - ratio))), sending(share), receiving(share)});
  }

  [[nodiscard]] double best_time() const {
    double best = time(0);
    for (int percent = 1; percent <= 100; ++percent) best = std::min(best, time(percent / 100.0));
    return best;
  }

  // Over five seconds, in which the receiver is heard from once a heartbeat.
  [[nodiscard]] double governed_time() const {
    constexpr int kPeriods = 250;
    constexpr int kBatches = 50;
    CompressionGovernor governor(Compression::automatic);
    Headroom heard = Headroom::ample;
    double rates = 0;
    for (int period = 1; period <= kPeriods; ++period) {
      double share = 0;
      for (int batch = 0; batch < kBatches; ++batch)
        share += governor.next_batch(false) == Coding::compress ? 1.0 / kBatches : 0;
      const Seconds span(time(share));
      if (period % 5 == 0) heard = headroom_of(span - Seconds(receiving(share)), span);
      const Headroom own = headroom_of(span - Seconds(sending(share)), span);
      governor.observe(own, own, heard);
      rates += 1 / span.count();
    }
    return kPeriods / rates;
  }
};

TEST(CompressionGovernor, IsNearTheBestShareWhateverIsTheLimit) {
  const Pipeline weights;
  const Pipeline text{.compress = 2, .decompress = 0.6, .ratio = 0.25};
  const Pipeline slow_receiver{.receiver = 1.2, .compress = 2, .decompress = 0.6, .ratio = 0.25};
  for (Pipeline pipeline : {weights, text, slow_receiver}) {
    for (const double link : {0.02, 0.08, 0.3, 0.5, 0.8, 1.5, 3.0, 8.0, 40.0}) {
      pipeline.link = link;
      EXPECT_LT(pipeline.governed_time(), 1.2 * pipeline.best_time())
          << link << " " << pipeline.receiver;
      EXPECT_LT(pipeline.governed_time(), 1.05 * pipeline.time(0))
          << link << " " << pipeline.receiver;
    }
    EXPECT_NEAR(pipeline.governed_time(), pipeline.time(1), 1e-6);
  }
}

TEST(CompressionGovernor, WhatCamePlainIsCompressedOnlyBehindAFullLink) {
  CompressionGovernor governor(Compression::automatic);
  EXPECT_EQ(governor.next_batch(true), Coding::pass_on);
  governor.observe(Headroom::ample, Headroom::none, Headroom::ample);
  EXPECT_EQ(governor.next_batch(true), Coding::pass_on);
  EXPECT_EQ(governor.next_batch(false), Coding::compress);
  governor.observe(Headroom::ample, Headroom::ample, Headroom::ample);
  EXPECT_EQ(governor.next_batch(true), Coding::compress);
}

TEST(CompressionGovernor, TheUsersChoiceStands) {
  CompressionGovernor always(Compression::always);
  always.observe(Headroom::none, Headroom::none, Headroom::none);
  EXPECT_EQ(always.next_batch(true), Coding::compress);
  EXPECT_EQ(CompressionGovernor(Compression::never).next_batch(false), Coding::none);
}

TEST(StragglerDetector, ALinkThatCompressionHasEmptiedIsNotSlow) {
  const auto is_suspected = [](const Reading& reading) {
    return !StragglerDetector().examine({{.reading = reading}}, 100).empty();
  };
  Reading reading{.edge = {1, 2}, .rate = 10, .pressed = true, .compressed_rate = 500};
  EXPECT_TRUE(is_suspected(reading));  // both ends are waiting for it
  reading.writer_busy = true;
  EXPECT_FALSE(is_suspected(reading));
  reading.compressed_rate = 15;
  EXPECT_TRUE(is_suspected(reading));
}

TEST(RelayCache, KeepsAChunkUntilEveryLinkHasSentIt) {
  RelayCache cache(1 << 20);
  const std::string bytes = "abc";
  cache.keep(1, Encoding::compressed, bytes);
  EXPECT_FALSE(cache.has_any({1}));
  cache.set_wanted(true);
  cache.keep(1, Encoding::compressed, bytes);
  cache.keep(2, Encoding::compressed, bytes);
  cache.claim({1});
  cache.claim({1, 3});
  cache.release({1, 2});
  EXPECT_FALSE(cache.has_any({2, 3}));
  for (int link = 0; link < 2; ++link)
    EXPECT_THAT(cache.take(1), testing::Pointee(testing::Field(&RelayCache::Coded::payload,
                                                               ElementsAre('a', 'b', 'c'))));
  EXPECT_EQ(cache.take(1), nullptr);
}

TEST(RelayCache, KeepsADeltaForALinkThatComesLater) {
  RelayCache cache(1 << 20);
  cache.keep(1, Encoding::delta, std::string("abc"));
  cache.release({1});
  EXPECT_NE(cache.take(1), nullptr);
  EXPECT_NE(cache.take(1), nullptr);
}

TEST(RelayCache, DropsTheOldestWhenItIsFull) {
  RelayCache cache(25'000);
  cache.set_wanted(true);
  for (ChunkId chunk = 0; chunk < 5; ++chunk)
    cache.keep(chunk, Encoding::compressed, std::string(10'000, 'x'));
  EXPECT_FALSE(cache.has_any({0, 1, 2}));
  EXPECT_TRUE(cache.has_any({3}) && cache.has_any({4}));
}

}  // namespace

}  // namespace weightcast
