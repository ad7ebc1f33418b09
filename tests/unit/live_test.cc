// Live weights in C++: the memory that versions share, and the public classes.
#include "weightcast/live.h"

#include <random>

#include "base/memory.h"
#include "engine/pubsub/host_memory.h"
#include "engine/pubsub/version_writer.h"
#include "support.h"

namespace weightcast {
namespace {

std::string bytes_in(const Revision& revision, std::size_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  revision.read(offset, bytes);
  return bytes;
}

TEST(Block, EveryVersionKeepsItsBytesWhicheverIsInPlace) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto allocator = std::make_shared<PrivateAllocator>();
    std::string bytes(seed == 0 ? kLiveChunkBytes : 1 + (random() % 20'000), 'x');
    std::shared_ptr<Memory> memory = allocator->allocate(64 + bytes.size());
    const auto block = std::make_shared<Block>(allocator, memory, 64, bytes.size());
    std::vector<std::pair<std::shared_ptr<Revision>, std::string>> versions{
        {block->add(bytes), bytes}};
    std::string in_place = bytes;
    for (int step = 0; step < 20; ++step) {
      for (std::size_t left = bytes.size() >> (random() % 16); left > 0; --left)
        ++bytes[random() % bytes.size()];
      versions.emplace_back(block->add(bytes), bytes);
      if (random() % 2 == 0) versions.erase(versions.begin());
      ASSERT_EQ(std::string(&memory->bytes()[64], bytes.size()), in_place) << seed;
      if (random() % 4 == 0) memory = allocator->allocate(64 + bytes.size());
      const auto& chosen = versions[random() % versions.size()];
      chosen.first->put_in_place(memory);
      in_place = chosen.second;
      const std::size_t offset = random() % bytes.size();
      for (const auto& [revision, expected] : versions)
        ASSERT_EQ(bytes_in(*revision, offset, bytes.size() - offset), expected.substr(offset))
            << seed;
    }
    versions.clear();
    EXPECT_EQ(allocator->patch_bytes, 0U);
  }
}

TEST(VersionWriter, TakesBytesInPiecesOfAnySizeAndKeepsOnlyWhatChanges) {
  const auto allocator = std::make_shared<PrivateAllocator>();
  ThreadPool pool;
  std::string bytes((3 * kLiveChunkBytes) + 5, 'x');
  VersionPtr version;
  for (const std::size_t piece :
       {bytes.size(), std::size_t{1000}, std::size_t{kLiveChunkBytes + 1}}) {
    ++bytes[piece - 1];
    VersionWriter writer(allocator, version, pool, 2);
    writer.add({"w", "U8", {bytes.size()}}, {});
    for (std::size_t at = 0; at < bytes.size(); at += piece)
      writer.append(std::as_bytes(std::span(std::string_view(bytes).substr(at, piece))));
    version = writer.finish({});
    std::string got(bytes.size(), '\0');
    version->read(0, 0, got);
    EXPECT_TRUE(got == bytes) << piece;
  }
  EXPECT_EQ(allocator->patch_bytes, 8U);
}

TEST(TensorTable, RefusesItemsThatContradictThemselves) {
  const TableItem good{"a", "F32", {2}, 8};
  for (const TableItem& bad : std::vector<TableItem>{good,
                                                     {"b", "F32", {3}, 8},
                                                     {"b", "F32", {2}, 8, 1},
                                                     {"b", "F32", {1}, 4, 0},
                                                     {"b", "F4", {3}, 1},
                                                     {"b", "F32", {UINT64_MAX / 2, 4}, 0},
                                                     {"b", "float", {2}, 8}})
    EXPECT_THROW(TensorTable({good, bad}, {}), Failure) << bad.dtype << bad.size;
}

TEST(SharedMemory, ChangesOnlyWhileNobodyReadsIt) {
  SharedMemory memory(1);
  memory.fill(0, std::string("a"));
  memory.end_change({7, 1});
  const MemoryLease lease(memory.share(), 1, {7, 1});
  EXPECT_FALSE(memory.try_begin_change());
  const_cast<char&>(lease.bytes()[0]) = 'b';
  EXPECT_EQ(memory.bytes()[0], 'a');
  lease.release();
  EXPECT_TRUE(lease.reacquire());
  lease.release();
  EXPECT_TRUE(memory.try_begin_change());
  EXPECT_FALSE(lease.reacquire());
  memory.end_change({7, 2});
  EXPECT_FALSE(lease.reacquire());
}

TEST(AvailableMemory, IsLessByWhatAControlGroupHasTakenApartFromItsPageCache) {
  const Scratch root;
  root.write("proc/meminfo", "MemAvailable: 100 kB\n");
  root.write("proc/self/cgroup", "0::/pod\n");
  root.write("sys/fs/cgroup/pod/memory.max", "9000\n");
  root.write("sys/fs/cgroup/pod/memory.current", "8000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(available_memory(root / ""), 4000U);
}

TEST(Live, ASubscriberGetsEachVersionAndThenTheEnd) {
  LiveOptions options{.listen = "127.0.0.1:0"};
  options.group.token = "a token for one test";
  Publisher publisher(options);
  Subscriber subscriber("127.0.0.1:" + std::to_string(publisher.port()), options);
  std::vector<float> numbers(200'000, 1);
  const auto bytes = std::as_bytes(std::span(numbers));
  const std::vector<Tensor> tensors{{"w", "F32", {400, 500}, bytes},
                                    {"tied", "F32", {400, 500}, bytes}};
  for (std::size_t step = 1; step <= 3; ++step) {
    numbers[step * 1000] = 2;
    EXPECT_EQ(publisher.publish(tensors, {}, {{"lr", "1e-6"}}), step);
    const Update update = subscriber.next().value_or(Update{});
    ASSERT_EQ(update.version, step);
    EXPECT_THAT(update.changed, ElementsAre("w", "tied"));
    EXPECT_EQ(update.metadata.at("lr"), "1e-6");
    EXPECT_TRUE(std::ranges::equal(update.tensors[1].bytes, bytes));
    EXPECT_EQ(update.tensors[0].bytes.data(), update.tensors[1].bytes.data());
  }
  EXPECT_THAT(error_of([&] { publisher.publish({{"w", "F32", {400, 501}, bytes}}); }).cause,
              HasSubstr("was given 800000 bytes, and its type and shape make 801600"));
  publisher.wait(1);
  publisher.close();
  EXPECT_FALSE(subscriber.next());
  EXPECT_EQ(subscriber.publisher_state(), PublisherState::closed);
}

TEST(Live, SavesNoFileOutsideItsFolder) {
  const Scratch scratch;
  for (const char* path : {"../out", "/out", "a/../../out"})
    EXPECT_THROW(save({.files = {{path, 0644}}}, scratch / "in"), Failure) << path;
  EXPECT_THROW(save({.files = {{"link", 0777, "../out"}}}, scratch / "in"), Failure);
  EXPECT_TRUE(std::filesystem::is_empty(scratch / ""));
}

}  // namespace
}  // namespace weightcast
