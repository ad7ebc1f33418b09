#include <future>

#include "base/checksums.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/strings.h"
#include "base/thread_pool.h"
#include "support.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

TEST(Units, SizesReadAsPeopleWriteThem) {
  for (const char* text : {"64M", "64m", "64MiB", "64 Mi", " 65536K ", "67108864", "0.0625G"}) {
    EXPECT_EQ(parse_size(text), 64U << 20) << text;
  }
  EXPECT_EQ(parse_size("1.5 GB"), 1'500'000'000U);
  EXPECT_EQ(parse_size("7B"), 7U);
  EXPECT_EQ(parse_rate("400Mbit/s"), 50'000'000U);
  EXPECT_EQ(parse_rate("2MiB/s"), 2U << 20);
  EXPECT_THROW(parse_rate("400Mb/s"), Failure);
}

TEST(Units, AnythingElseIsRefused) {
  for (const char* text :
       {"", "M", "-1", "1,5G", "1.2.3", "1e9", "64X", "1Mbit", "0.1", "99999P"}) {
    EXPECT_EQ(error_of([&] { parse_size(text); }).code, ErrorCode::usage) << text;
  }
  for (const char* text : {"", "0", "9-8", "1-2-3", "1-65536", "a"}) {
    EXPECT_EQ(error_of([&] { parse_port_range(text); }).code, ErrorCode::usage) << text;
  }
}

TEST(Units, SizesPrintWithAFittingUnit) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.50 KiB");
  EXPECT_EQ(format_size(512U << 20), "512.0 MiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16.0 EiB");
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(printable("modèle 模型"), "modèle 模型");
  EXPECT_EQ(printable("a\nb\x1b[2J"), "a\\x0ab\\x1b[2J");
  EXPECT_EQ(printable("\xff\xc3"), "\\xff\\xc3");
  EXPECT_EQ(printable("\xc0\xaf"), "\\xc0\\xaf");  // an overlong slash
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");  // the one-character CSI
}

TEST(Paths, AreTakenApartByWholeNames) {
  EXPECT_EQ(path_below("/a/b", "/a/b/c"), "c");
  EXPECT_EQ(path_below("/a/b", "/a/bc"), std::nullopt);
  EXPECT_EQ(path_below("/", "/a"), "a");
  EXPECT_EQ(parent_of("/a"), "/");
  EXPECT_EQ(parent_of("a"), "");
  EXPECT_EQ(join_path("/", "a"), "/a");
}

// Staging areas' names and jobs' ports are made from this hash, so it may never change.
TEST(Digest, IsXxh3) {
  EXPECT_EQ(digest_of({}), (Digest{0x6001c324468d497f, 0x99aa06d3014798d8}));
  EXPECT_EQ(stable_hash(""), 0x6001c324468d497fU);
}

TEST(ShaDeathTest, WorksWhileTheProcessEnds) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, which has not used OpenSSL
  const auto hash_last_of_all = [] {
    std::ignore = std::atexit([] { std::cerr << sha256_hex("abc"); });
    std::ignore = sha256_hex("");
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): the exit is what is tested
  };
  EXPECT_EXIT(hash_last_of_all(), testing::ExitedWithCode(0), "ba7816bf8f01cfea");
}

TEST(ThreadPool, StartsEveryJobAtOnce) {
  std::promise<int> second;
  std::promise<int> first;
  ThreadPool pool;
  pool.run([&] { first.set_value(second.get_future().get() + 1); });
  pool.run([&] { second.set_value(1); });
  EXPECT_EQ(first.get_future().get(), 2);
}

TEST(PageCacheRoom, IsTheLowestOfTheMachinesAndEachControlGroups) {
  const Scratch root;
  EXPECT_EQ(page_cache_room(root / ""), UINT64_MAX);
  root.write("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable:    800 kB\n");
  EXPECT_EQ(page_cache_room(root / ""), 800 << 10);
  root.write("proc/self/cgroup", "4:memory:/old/job\n0::/slurm/job:1/step\n");
  root.write("sys/fs/cgroup/slurm/job:1/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/slurm/job:1/memory.max", "7000\n");
  EXPECT_EQ(page_cache_room(root / ""), 7000);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "6000\n");
  EXPECT_EQ(page_cache_room(root / ""), 6000);
}

}  // namespace
}  // namespace weightcast
