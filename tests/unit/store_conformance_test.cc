// What the engine relies on, of every Store.
#include "base/strings.h"
#include "control/terms.h"
#include "files/file_store.h"
#include "store/chunk_store.h"
#include "store/memory_store.h"
#include "support.h"

namespace weightcast {
namespace {

using Tree = std::map<std::string, std::string>;

// Folders by name, in one kind of store.
class Backend : public Interface {
 public:
  virtual void put(const std::string& folder, const Tree& files) = 0;
  virtual Tree get(const std::string& folder) = 0;
  virtual std::shared_ptr<Store> open(Rank rank, Transfer transfer) = 0;
};

class OnDisk final : public Backend {
 public:
  void put(const std::string& folder, const Tree& files) override {
    for (const auto& [path, bytes] : files) scratch_.write(join_path(folder, path), bytes);
  }
  Tree get(const std::string& folder) override {
    Tree files;
    std::error_code absent;
    for (const auto& item :
         std::filesystem::recursive_directory_iterator(scratch_ / folder, absent)) {
      const std::string path = item.path().lexically_relative(scratch_ / folder);
      if (item.is_regular_file() && !is_reserved_name(path))
        files[path] = scratch_.read(join_path(folder, path));
    }
    return files;
  }
  std::shared_ptr<Store> open(Rank rank, Transfer transfer) override {
    transfer.source = scratch_ / transfer.source;
    transfer.destination = scratch_ / transfer.destination;
    return std::make_shared<FileStore>(
        FileStore::Setup{.transfer = transfer, .rank = rank, .timeout = Seconds(60)});
  }

 private:
  Scratch scratch_;
};

class InMemory final : public Backend {
 public:
  void put(const std::string& folder, const Tree& files) override {
    named(folder)->update([&](MemoryFolder::Files& all) {
      for (const auto& [path, bytes] : files)
        all[path] = std::make_shared<const std::string>(bytes);
    });
  }
  Tree get(const std::string& folder) override {
    Tree files;
    for (const auto& [path, bytes] : named(folder)->files()) files[path] = *bytes;
    return files;
  }
  std::shared_ptr<Store> open(Rank rank, Transfer transfer) override {
    return std::make_shared<MemoryStore>(rank, named(transfer.source), named(transfer.destination));
  }

 private:
  std::shared_ptr<MemoryFolder> named(const std::string& name) {
    return folders_.try_emplace(name, std::make_shared<MemoryFolder>(name, folders_.size()))
        .first->second;
  }

  std::map<std::string, std::shared_ptr<MemoryFolder>> folders_;
};

// Rank 0 has `model` in "src", and rank 1 is to get it in "dst".
template <class Kind>
struct StoreConformance : testing::Test {
  static constexpr std::uint32_t kChunk = 4096;

  StoreConformance() { backend.put("src", model); }

  std::shared_ptr<Store> describe(Rank rank, const std::string& to, bool offers) {
    const Transfer transfer{
        .operation = operation, .source = "src", .destination = to, .options = options};
    auto store = backend.open(rank, transfer);
    begin = {.terms = terms_of(transfer)};
    store->describe(begin, offers);
    if (begin.source) order.source = *begin.source;
    return store;
  }

  void open() {
    const auto source = describe(0, "src", true)->list(watchdog, [](const std::string&) {}).source;
    const Layout layout(source->listing(), {kChunk, kChunk});
    sender = std::make_unique<ChunkStore>(layout, source, std::vector<EntryId>(), options);
    destination = describe(1, "dst", false);
    destination->mark(order, 1, watchdog, {});
    receiver = std::make_unique<ChunkStore>(layout, nullptr, std::vector<EntryId>(), options);
    receiver->open_sink(*destination, {}, watchdog);
    receiver->takes_batches = true;
  }

  // Takes each chunk from the destination if it is there, and otherwise from the sender.
  Delivery fill() {
    Delivery all;
    for (ChunkId chunk = sender->layout.chunk_count(); chunk-- > 0;) {
      const ChunkHeader header = sender->load(chunk, Coding::none, buffer, cursor);
      EXPECT_TRUE(receiver->digests.record(chunk, header.digest));
      if (receiver->take_locally(chunk, cursor, all) || options.dry_run) continue;
      EXPECT_TRUE(receiver->accept({header, std::span(buffer).first(header.length)}, cursor, all));
    }
    return all;
  }

  msg::Published publish() {
    const Manifest& manifest = receiver->layout.manifest();
    for (EntryId entry = 0; entry < manifest.size(); ++entry) {
      if (manifest[entry].kind != EntryKind::directory)
        receiver->sink().finish(entry, cursor, watchdog);
    }
    msg::Published published = receiver->sink().publish(0, watchdog);
    EXPECT_FALSE(destination->commit(watchdog));
    return published;
  }

  Delivery deliver(ChunkId chunk, const std::string& hashed, const std::string& sent) {
    const auto length = static_cast<std::uint32_t>(sent.size());
    return receiver->accept(
        {{{.chunk = chunk, .length = length, .digest = digest_of(hashed)}}, sent}, cursor,
        watchdog);
  }

  Kind backend;
  const Tree model{{"a/weights", std::string(kChunk, 'w') + std::string(kChunk, 'x') + "end"},
                   {"config", "{}"},
                   {"empty", ""}};
  Operation operation = Operation::broadcast;
  TransferOptions options;
  msg::Begin begin;
  msg::Mark order;
  IoWatchdog watchdog;
  std::shared_ptr<Store> destination;
  std::unique_ptr<ChunkStore> sender;
  std::unique_ptr<ChunkStore> receiver;
  std::vector<char> buffer = std::vector<char>(kChunk);
  Cursor cursor;
};

using Backends = testing::Types<OnDisk, InMemory>;
TYPED_TEST_SUITE(StoreConformance, Backends, );

TYPED_TEST(StoreConformance, NothingShowsBeforePublishingAndAllOfItAfter) {
  this->open();
  EXPECT_EQ(this->fill().stored.size(), 4U);
  EXPECT_EQ(this->backend.get("dst"), Tree());
  EXPECT_EQ(this->publish().files_written, 3U);
  EXPECT_EQ(this->backend.get("dst"), this->model);
  EXPECT_EQ(this->backend.get("src"), this->model);
}

TYPED_TEST(StoreConformance, OnlyBytesThatMatchTheFirstDigestAreStored) {
  this->open();
  EXPECT_THAT(this->deliver(2, "end", "enD").damaged, ElementsAre(2));
  EXPECT_THAT(this->deliver(2, "long", "long").damaged, ElementsAre(2));
  EXPECT_THAT(this->deliver(2, "end", "end").stored, ElementsAre(2));
  EXPECT_THAT(this->deliver(2, "end", "end").stored, ElementsAre());
  EXPECT_THAT(this->deliver(2, "new", "new").damaged, ElementsAre(2));
  EXPECT_THROW(this->deliver(4, "end", "end"), Failure);
  this->fill();
  this->publish();
  EXPECT_EQ(this->backend.get("dst"), this->model);
}

TYPED_TEST(StoreConformance, HeldChunksAreServedBeforeAndAfterPublishing) {
  this->backend.put("dst", {{"config", "{}"}});
  this->open();
  this->fill();
  for (const bool published : {false, true}) {
    if (published) this->publish();
    for (ChunkId chunk = 0; chunk < 4; ++chunk) {
      Cursor fresh;
      const ChunkHeader header = this->receiver->load(chunk, Coding::none, this->buffer, fresh);
      EXPECT_EQ(digest_of(std::span(this->buffer).first(header.length)),
                this->sender->digests.find(chunk));
    }
  }
}

TYPED_TEST(StoreConformance, ARelayPassesOnTheCompressedBytesThatItGot) {
  const std::string plain(this->kChunk, 'w');
  this->open();
  this->receiver->relay_cache.set_wanted(true);
  const ChunkHeader header = this->sender->load(0, Coding::compress, this->buffer, this->cursor);
  ASSERT_EQ(header.encoding, Encoding::compressed);
  const std::string coded(this->buffer.data(), header.length);
  const auto deliver = [&](const std::string& bytes) {
    return this->receiver->accept({{header}, bytes}, this->cursor, this->watchdog);
  };
  EXPECT_THAT(deliver(std::string(coded.size(), '?')).damaged, ElementsAre(0));
  EXPECT_THAT(deliver(coded).stored, ElementsAre(0));
  EXPECT_FALSE(this->receiver->locate({0}, this->cursor));

  // For one link that takes it, one that refuses it, and one that comes when it has gone.
  this->receiver->relay_cache.claim({0});
  const auto pass_on = [&](Coding coding) {
    std::vector<char> out(this->kChunk);
    return std::string(out.data(), this->receiver->load(0, coding, out, this->cursor).length);
  };
  EXPECT_EQ(pass_on(Coding::pass_on), coded);
  EXPECT_EQ(pass_on(Coding::none), plain);
  EXPECT_EQ(pass_on(Coding::pass_on), plain);
}

TYPED_TEST(StoreConformance, ADeltaAgainstAnotherBaseIsPassedOnAsItCame) {
  this->open();
  ChunkHeader header = this->sender->load(0, Coding::none, this->buffer, this->cursor);
  const std::string delta = DeltaPreface{.spans = {{.length = 1}}}.encoded() + "the body";
  header.encoding = Encoding::delta;
  header.length = static_cast<std::uint32_t>(delta.size());
  const Delivery delivery = this->receiver->accept({{header}, delta}, this->cursor, this->watchdog);
  EXPECT_THAT(delivery.unapplied, ElementsAre(0));
  EXPECT_THAT(delivery.spooled, ElementsAre(0));
  EXPECT_EQ(this->receiver->load(0, Coding::none, this->buffer, this->cursor, Part::delta), header);
  EXPECT_EQ(std::string(this->buffer.data(), delta.size()), delta);
}

TYPED_TEST(StoreConformance, WhatIsRightAlreadyIsReused) {
  Tree older = this->model;
  older["a/weights"][this->kChunk] = '?';
  this->backend.put("dst", older);
  this->open();
  EXPECT_TRUE(this->destination->look().may_reuse);
  const Delivery delivery = this->fill();
  EXPECT_THAT(delivery.found, ElementsAre(3, 2, 0));
  EXPECT_THAT(delivery.stored, ElementsAre(1));
  EXPECT_EQ(this->backend.get("dst"), older);
  EXPECT_EQ(this->publish().files_written, 1U);
  EXPECT_EQ(this->backend.get("dst"), this->model);
}

TYPED_TEST(StoreConformance, DeleteRemovesOnlyWhatTheFilterSelects) {
  this->options = {.exclude = {"*.log"}, .delete_extra = true};
  this->backend.put("src", {{"theirs.log", "1"}});
  this->backend.put("dst", {{"extra", "2"}, {"ours.log", "3"}});
  this->open();
  this->fill();
  EXPECT_EQ(this->publish().files_removed, 1U);
  Tree expected = this->model;
  expected["ours.log"] = "3";
  EXPECT_EQ(this->backend.get("dst"), expected);
}

TYPED_TEST(StoreConformance, ADryRunOnlyCounts) {
  this->options = {.dry_run = true, .delete_extra = true};
  const Tree before{{"config", "{}"}, {"extra", "2"}};
  this->backend.put("dst", before);
  this->open();
  this->fill();
  const msg::Published published = this->publish();
  EXPECT_EQ(published.files_written, 2U);
  EXPECT_EQ(published.files_removed, 1U);
  EXPECT_EQ(this->backend.get("dst"), before);
}

TYPED_TEST(StoreConformance, ClosingWithoutPublishingChangesNothing) {
  const Tree before{{"config", "old"}};
  this->backend.put("dst", before);
  this->open();
  this->fill();
  this->destination->close(false, this->watchdog);
  this->destination->undo_mark();
  EXPECT_EQ(this->backend.get("dst"), before);
}

TYPED_TEST(StoreConformance, MembersThatShareADestinationFindEachOther) {
  this->open();
  const auto sharing = this->describe(2, "dst", false);
  const auto apart = this->describe(3, "other", false);
  for (const auto& store : {sharing, apart})
    EXPECT_FALSE(store->mark(this->order, 1, this->watchdog, {}).sees_source);
  EXPECT_THAT(from_runs(sharing->look().marks, 9), ElementsAre(1, 2));
  EXPECT_THAT(from_runs(apart->look().marks, 9), ElementsAre(3));
  EXPECT_TRUE(
      this->describe(4, "src", false)->mark(this->order, 1, this->watchdog, {}).sees_source);
}

TYPED_TEST(StoreConformance, OwnFilesInPlaceAreLeftAlone) {
  this->operation = Operation::all_gather;
  const auto store = this->describe(0, "src", true);
  EXPECT_TRUE(this->begin.in_place);
  const auto source = store->list(this->watchdog, {}).source;
  store->mark(this->order, 1, this->watchdog, {});
  ChunkStore chunks({source->listing(), {this->kChunk, this->kChunk}}, source, {}, {});
  chunks.open_sink(*store, {.start = {.serves_own = true}}, this->watchdog);
  EXPECT_TRUE(chunks.sink().has_in_place(1));
  EXPECT_EQ(chunks.sink().publish(0, this->watchdog).files_written, 0U);
  EXPECT_EQ(this->backend.get("src"), this->model);
}

}  // namespace

}  // namespace weightcast
