#include "core/manifest.h"

#include "core/filter.h"
#include "core/layout.h"
#include "core/limits.h"
#include "core/tree_union.h"
#include "support.h"

namespace weightcast {
namespace {

TEST(Manifest, RefusesEveryWayOutOfTheTree) {
  const Manifest base = manifest_of({folder("a"), link_to("a/link", "..")});
  for (const Entry& entry :
       {file("/etc/passwd"), file("b/../../x"), file(".."), file("a/link/x"), file("a//x"),
        file("b/."), file(""), file(std::string("b\0c", 3)), file("missing/x"), file("a/link"),
        file("a/earlier"), file("a/" + std::string(kStagingPrefix) + "x"), link_to("b", "/etc"),
        link_to("b", ".."), link_to("a/z", "../.."), link_to("b", "a/link/.."), link_to("b", ""),
        Entry{.path = "b", .attributes = {.mode = 04755}}}) {
    Manifest manifest = base;
    EXPECT_EQ(error_of([&] { manifest.append(entry); }).code, ErrorCode::protocol) << entry.path;
    EXPECT_EQ(manifest.entries(), base.entries());
  }
}

TEST(Manifest, NamesTheLimitThatIsPassed) {
  std::string deep = "d";
  for (std::size_t level = 0; level < limits::kDepth; ++level) deep += "/d";
  const auto cause = [](const Entry& entry) {
    return error_of([&] { manifest_of({entry}); }).cause;
  };
  EXPECT_THAT(cause(file(deep)), HasSubstr("256 levels"));
  EXPECT_THAT(cause(file(std::string(256, 'n'))), HasSubstr("255 bytes in a name"));
  EXPECT_THAT(cause(file(std::string(4096, 'n'))), HasSubstr("4095 bytes in a path"));
  EXPECT_THAT(cause(file("huge", UINT64_MAX)), HasSubstr("256.0 TiB"));
}

TEST(Manifest, KeepsAFoldersContentTogether) {
  // By plain byte order, "a.txt" would come between "a" and "a/x".
  const Manifest manifest = manifest_of({folder("a"), file("a/x", 5), file("a.txt", 2)});
  EXPECT_EQ(manifest.subtree_end(0), 2U);
  EXPECT_EQ(manifest.find("a.txt"), 2U);
  EXPECT_EQ(manifest.find("a/y"), std::nullopt);
  EXPECT_EQ(manifest.files(), 2U);
  EXPECT_EQ(manifest.bytes(), 7U);
}

TEST(Layout, ReachesPastFourGibibytes) {
  const Layout layout(manifest_of({file("a", 0), file("b", (5ULL << 30) + 3)}), {1 << 20, 1 << 20});
  const Extent last = layout.extent(layout.chunk_count() - 1);
  EXPECT_EQ(layout.chunks_of(0).count, 0U);
  EXPECT_EQ(last.offset, 5ULL << 30);
  EXPECT_EQ(last.length, 3U);
}

TEST(Granularity, FillingTheChainCostsUnderOnePercent) {
  for (const std::size_t stores : {2U, 8U, 32U, 1000U}) {
    for (const std::uint64_t bytes : {stores << 22, stores << 27, std::size_t{1} << 38}) {
      EXPECT_LT(choose_granularity({bytes, stores}).batch_bytes * stores, bytes / 100);
    }
  }
}

TEST(Granularity, RespectsTheUsersBoundOrSaysWhyNot) {
  const Granularity bounded =
      choose_granularity({.bytes = 1 << 30, .hops = 2, .upper_bound = 100'000});
  EXPECT_EQ(bounded.chunk_bytes, 65536U);
  EXPECT_EQ(bounded.batch_bytes, 65536U);
  EXPECT_THAT(
      error_of([] { choose_granularity({.bytes = 1ULL << 40, .upper_bound = 4096}); }).remedy,
      HasSubstr("64.0 KiB"));
  EXPECT_NO_THROW(
      check_granularity(choose_granularity({limits::kTotalBytes, 2}), limits::kTotalBytes));
}

TEST(Filter, FollowsItsRules) {
  const Filter filter({"*.json", "weights/", "/top/**/x"}, {"tmp", "weights/*.old"});
  for (const char* path :
       {"a.json", "deep/a.json", "weights/w", "d/weights/e/w", "top/x", "top/a/b/x"}) {
    EXPECT_TRUE(filter.selects(path, false)) << path;
  }
  for (const char* path :
       {"a.bin", "weights", "tmp/a.json", "d/tmp/a.json", "weights/a/b.old", "d/top/x"}) {
    EXPECT_FALSE(filter.selects(path, false)) << path;
  }
}

std::string host_of(Rank rank) { return "n" + std::to_string(rank); }

TEST(TreeUnion, ComparesOnlyWhatSizesCannotTellApart) {
  TreeUnion merged(3);
  merged.add(2, file("same", 5));
  merged.add(2, file("z", 1));
  merged.add(1, file("only", 9));
  merged.add(1, file("same", 5));
  merged.add(0, file("z", 2));
  using Places = std::map<Rank, std::vector<EntryId>>;
  EXPECT_EQ(merged.contested(), (Places{{1, {1}}, {2, {0}}}));

  const auto result = std::move(merged).settle({{1, {Digest{7}}}, {2, {Digest{7}}}}, true, host_of);
  EXPECT_THAT(result.manifest.entries(),
              ElementsAre(file("only", 9, 1), file("same", 5, 1), file("z", 2, 0)));
  ASSERT_EQ(result.losses.size(), 1U);
  EXPECT_EQ(std::tuple(result.losses[0].rank, result.losses[0].listed, result.losses[0].entry),
            std::tuple(2U, 1U, 2U));
}

TEST(TreeUnion, NamesThePathAndBothHostsOfAConflict) {
  for (const auto& [rival, first_wins] :
       {std::pair(file("x"), false), std::pair(link_to("x", "y"), false),
        std::pair(folder("x"), true)}) {
    TreeUnion merged(2);
    merged.add(3, rival);
    merged.add(1, file("x"));
    const Error error = error_of([&, wins = first_wins] {
      std::move(merged).settle({{1, {Digest{1}}}, {3, {Digest{2}}}}, wins, host_of);
    });
    EXPECT_EQ(error.code, ErrorCode::conflict);
    EXPECT_THAT(error.message(), HasSubstr("x: n1 and n3"));
  }
}

}  // namespace
}  // namespace weightcast
