#include <unistd.h>

#include "base/system.h"
#include "files/file_sink.h"
#include "files/publish.h"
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
    const auto destination = std::make_shared<Destination>(scratch / "dst");
    destination->mark(1, 0);
    sink = std::make_unique<FileSink>(
        destination,
        Policy{.in_place = IndexSet(1), .spared = IndexSet(1), .timeout = Seconds(0.1)}, layout,
        digests, watchdog);
    return *sink;
  }

  FileSink::Arrival deliver(ChunkId chunk, const std::string& hashed,
                            const std::string& sent) const {
    Cursor fresh;
    return sink->accept({.chunk = chunk, .digest = digest_of(hashed)}, sent, fresh);
  }

  void complete() {
    deliver(0, first, first);
    deliver(1, "end", "end");
    sink->finish(0, cursor, watchdog);
  }

  Scratch scratch;
  std::string first = std::string(4096, 'a');
  Layout layout{manifest_of({{.path = "f", .size = 4099, .attributes = {.mode = 0600}}}),
                {4096, 4096}};
  DigestTable digests{2};
  IoWatchdog watchdog;
  Cursor cursor;
  std::unique_ptr<FileSink> sink;
};

TEST_F(Assembling, OnlyBytesThatMatchTheFirstDigestAreStored) {
  using Arrival = FileSink::Arrival;
  FileSink& files = open();
  EXPECT_EQ(deliver(1, "end", "enD"), Arrival::damaged);
  EXPECT_EQ(deliver(1, "long", "long"), Arrival::damaged);
  EXPECT_EQ(deliver(1, "end", "end"), Arrival::stored);
  EXPECT_EQ(deliver(1, "end", "end"), Arrival::duplicate);
  EXPECT_EQ(deliver(1, "new", "new"), Arrival::damaged);
  EXPECT_THROW(deliver(2, "end", "end"), Failure);
  complete();
  EXPECT_FALSE(fs::exists(scratch / "dst"));
  publish(files, 0, watchdog);
  EXPECT_EQ(scratch.read("dst/f"), first + "end");
}

TEST_F(Assembling, AStagedFileThatVanishesIsNotMadeAgainWithAHole) {
  const FileSink& files = open();
  deliver(0, first, first);
  fs::remove(files.destination().area().tree().path("f"));
  EXPECT_EQ(error_of([&] { deliver(1, "end", "end"); }).code, ErrorCode::destination);
}

TEST_F(Assembling, AJobThatWasTakenForDeadCannotPublish) {
  FileSink& files = open();
  complete();
  const AreaName& name = files.destination().area().name();
  fs::rename(scratch / name.text(), scratch / name.with(AreaState::fenced).text());
  EXPECT_THAT(error_of([&] { publish(files, 0, watchdog); }).cause,
              HasSubstr("took this one for dead"));
  EXPECT_FALSE(fs::exists(scratch / "dst"));
}

TEST_F(Assembling, ADestinationThatAppearsMeanwhileIsMergedInto) {
  FileSink& files = open();
  complete();
  scratch.write("dst/theirs", "x");
  publish(files, 0, watchdog);
  EXPECT_EQ(scratch.read("dst/f"), first + "end");
  EXPECT_EQ(scratch.read("dst/theirs"), "x");
}

TEST_F(Assembling, ItWaitsForAnotherJobsTurnButNotForEver) {
  const std::string turn =
      "dst/" + AreaName::for_this_process(0, 2, 0).with(AreaState::turn).text();
  fs::create_directories(scratch / turn);
  FileSink& files = open();
  complete();
  EXPECT_THAT(error_of([&] { publish(files, 0, watchdog); }).cause, HasSubstr("another job"));
  EXPECT_FALSE(fs::exists(scratch / "dst/f"));
}

TEST_F(Assembling, AKeptFileThatChangesBeforePublishingIsAnError) {
  scratch.write("dst/f", first + "end");
  FileSink& files = open();
  ASSERT_TRUE(digests.record(0, digest_of(first)) &&
              digests.record(1, digest_of(std::string("end"))));
  ASSERT_TRUE(files.adopt(0, cursor) && files.adopt(1, cursor));
  scratch.write("other", first + "END");
  fs::rename(scratch / "other", scratch / "dst/f");
  EXPECT_THAT(error_of([&] { publish(files, 0, watchdog); }).cause,
              HasSubstr("another process changed"));
}

}  // namespace
}  // namespace weightcast
