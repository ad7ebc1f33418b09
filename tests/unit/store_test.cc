#include <unistd.h>

#include "base/system.h"
#include "files/file_sink.h"
#include "files/file_store.h"
#include "store/chunk_store.h"
#include "support.h"

namespace weightcast {
namespace {

namespace fs = std::filesystem;
using Owner = Neighbour::Owner;

// This exact name is the stored format. A later release must still read it.
TEST(AreaName, HasAStableForm) {
  const std::string text = ".weightcast-staging-v1-a-b-c-d-e-f-10.free";
  const AreaName name{10, 11, 12, 13, 14, 15, 16, AreaState::free};
  EXPECT_EQ(name.text(), text);
  EXPECT_EQ(AreaName::parse(text), name);
  for (const char* other :
       {"v2-a-b-c-d-e-f-10", "v1-a-b-c", "v1-a-b-c-d-e-f-10.new", "v1-a-b-c-d-e-f-0A"}) {
    EXPECT_EQ(AreaName::parse(std::string(kStagingPrefix) + other), std::nullopt) << other;
  }
}

TEST(Neighbours, AreJudgedByWhatCanBeProved) {
  const Scratch scratch;
  const auto anchor =
      std::make_shared<const Directory>(Directory::open(scratch / "", ErrorCode::destination));
  const auto owner_of = [&](const AreaName& name, std::chrono::seconds later, bool locked = false) {
    std::optional<StagingArea> area(std::in_place, anchor, name);
    const std::int64_t now = area->now_ns() + std::chrono::nanoseconds(later).count();
    IoWatchdog watchdog;
    if (!locked) {
      area->discard(watchdog);
      area.reset();
      fs::create_directory(scratch / name.text());
    }
    const auto found = find_neighbours(*anchor, 0, 99, now);
    anchor->remove_tree(name.text(), watchdog);
    return found.at(0).owner;
  };
  using std::chrono::seconds;
  const AreaName ours = AreaName::for_this_process(0, 1, 0);
  AreaName earlier_process = ours;
  --earlier_process.started;
  AreaName other_container = ours;
  ++other_container.pid_namespace;
  AreaName other_host = other_container;
  ++other_host.kernel;

  EXPECT_EQ(owner_of(ours, seconds(999)), Owner::alive);
  EXPECT_EQ(owner_of(ours.with(AreaState::free), seconds(0)), Owner::gone);
  EXPECT_EQ(owner_of(earlier_process, seconds(0)), Owner::gone);
  EXPECT_EQ(owner_of(other_container, seconds(0), true), Owner::unknown);
  EXPECT_EQ(owner_of(other_container, seconds(0)),
            anchor->networked() ? Owner::unknown : Owner::gone);
  EXPECT_EQ(owner_of(other_host, seconds(0)), Owner::unknown);
  EXPECT_EQ(owner_of(other_host, seconds(999)), Owner::silent);
}

// One file of two chunks, on its way into "dst".
struct Assembling : testing::Test {
  FileSink& open() {
    msg::Begin begin;
    files.describe(begin, false);
    files.mark({.source = {.is_file = true}}, 1, watchdog, {});
    store.open_sink(files, {}, watchdog);
    return dynamic_cast<FileSink&>(store.sink());
  }

  void deliver(ChunkId chunk, const std::string& bytes) {
    Cursor fresh;
    store.accept({{.chunk = chunk, .digest = digest_of(bytes)}, bytes}, fresh, delivery);
  }

  void complete() {
    deliver(0, first);
    deliver(1, "end");
    store.sink().finish(0, cursor, watchdog);
  }

  Scratch scratch;
  std::string first = std::string(4096, 'a');
  FileStore files{
      {.transfer = {.source = "none", .destination = scratch / "dst"}, .timeout = Seconds(0.1)}};
  ChunkStore store{
      {manifest_of({{.path = "f", .size = 4099, .attributes = {.mode = 0600}}}), {4096, 4096}},
      nullptr,
      {},
      {}};
  IoWatchdog watchdog;
  Cursor cursor;
  Delivery delivery;
};

TEST_F(Assembling, AStagedFileThatVanishesIsNotMadeAgainWithAHole) {
  const FileSink& sink = open();
  deliver(0, first);
  fs::remove(sink.destination().area().tree().path("f"));
  EXPECT_EQ(error_of([&] { deliver(1, "end"); }).code, ErrorCode::destination);
}

TEST_F(Assembling, AJobThatWasTakenForDeadCannotPublish) {
  FileSink& sink = open();
  complete();
  const AreaName& name = sink.destination().area().name();
  fs::rename(scratch / name.text(), scratch / name.with(AreaState::fenced).text());
  EXPECT_THAT(error_of([&] { sink.publish(0, watchdog); }).cause,
              HasSubstr("took this one for dead"));
  EXPECT_FALSE(fs::exists(scratch / "dst"));
}

TEST_F(Assembling, ADestinationThatAppearsMeanwhileIsMergedInto) {
  FileSink& sink = open();
  complete();
  scratch.write("dst/theirs", "x");
  sink.publish(0, watchdog);
  EXPECT_EQ(scratch.read("dst/f"), first + "end");
  EXPECT_EQ(scratch.read("dst/theirs"), "x");
}

TEST_F(Assembling, ItWaitsForAnotherJobsTurnButNotForEver) {
  const std::string turn =
      "dst/" + AreaName::for_this_process(0, 2, 0).with(AreaState::turn).text();
  fs::create_directories(scratch / turn);
  FileSink& sink = open();
  complete();
  EXPECT_THAT(error_of([&] { sink.publish(0, watchdog); }).cause, HasSubstr("another job"));
  EXPECT_FALSE(fs::exists(scratch / "dst/f"));
}

TEST_F(Assembling, AKeptFileThatChangesBeforePublishingIsAnError) {
  scratch.write("dst/f", first + "end");
  FileSink& sink = open();
  ASSERT_TRUE(store.digests.record(0, digest_of(first)) &&
              store.digests.record(1, digest_of(std::string("end"))));
  ASSERT_TRUE(store.take_locally(0, cursor, delivery) && store.take_locally(1, cursor, delivery));
  scratch.write("other", first + "END");
  fs::rename(scratch / "other", scratch / "dst/f");
  EXPECT_THAT(error_of([&] { sink.publish(0, watchdog); }).cause,
              HasSubstr("another process changed"));
}

}  // namespace
}  // namespace weightcast
