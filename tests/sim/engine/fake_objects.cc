#include "fake_objects.h"

#include "base/copy_bytes.h"
#include "fake_links.h"
#include "store/memory_store.h"

namespace weightcast::sim {
namespace {

constexpr const char* kObjectPath = "object";

Layout one_file_of(std::uint64_t size) {
  Manifest manifest;
  manifest.append({.path = kObjectPath, .size = size});
  return {std::move(manifest), {kObjectChunk, kObjectChunk}};
}

std::span<const char> bytes_at(const TrueObject& object, const Extent& extent) {
  return std::span(object.bytes).subspan(extent.offset, extent.length);
}

Content read_true(const TrueObject& object, const Extent& extent, std::span<char> buffer) {
  copy_bytes(bytes_at(object, extent), buffer);
  return {buffer.first(extent.length)};
}

class TrueSource final : public ChunkSource {
 public:
  TrueSource(TrueObjectPtr object, Task before_read)
      : object_(std::move(object)), before_read_(std::move(before_read)) {}

  [[nodiscard]] const Manifest& listing() const override { return object_->layout.manifest(); }
  Content read(const Extent& extent, std::span<char> buffer, Cursor& /*cursor*/) const override {
    before_read_();
    return read_true(*object_, extent, buffer);
  }
  void seal(IoWatchdog& /*watchdog*/) override {}
  [[noreturn]] void fail_changed(EntryId /*listed*/) const override { std::abort(); }

 private:
  TrueObjectPtr object_;
  Task before_read_;
};

class ComparingSink final : public ChunkSink {
 public:
  ComparingSink(TrueObjectPtr object, Task on_finished)
      : object_(std::move(object)),
        on_finished_(std::move(on_finished)),
        held_(object_->layout.chunk_count()) {}

  [[nodiscard]] bool has_in_place(EntryId /*entry*/) const override { return false; }
  [[nodiscard]] std::size_t candidates(ChunkId /*chunk*/) const override { return 0; }
  [[nodiscard]] bool has_only_base(ChunkId /*chunk*/) const override { return false; }
  std::optional<Content> read_candidate(ChunkId, std::size_t, std::span<char>,
                                        Cursor&) const override {
    return std::nullopt;
  }
  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t>,
             Cursor&) override {
    if (std::string_view(bytes.data(), bytes.size()) != true_text(chunk)) std::abort();
    return held_.insert(chunk);
  }
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& /*cursor*/) const override {
    if (!held_.contains(chunk)) std::abort();
    return read_true(*object_, object_->layout.extent(chunk), buffer);
  }
  std::optional<Content> read_copy(ChunkId, std::span<char>, Cursor&) const override {
    return std::nullopt;
  }
  bool spool(ChunkId /*chunk*/, std::span<const char> /*delta*/) override { return false; }
  std::span<char> read_spooled(ChunkId, std::span<char>) const override { return {}; }
  void finish(EntryId /*entry*/, Cursor& /*cursor*/, IoWatchdog& /*watchdog*/) override {
    if (held_.size() != object_->layout.chunk_count()) std::abort();
    on_finished_();
  }
  msg::Published publish(std::size_t, IoWatchdog&) override { return {}; }

 private:
  [[nodiscard]] std::string_view true_text(ChunkId chunk) const {
    const Extent extent = object_->layout.extent(chunk);
    return std::string_view(object_->bytes).substr(extent.offset, extent.length);
  }

  TrueObjectPtr object_;
  Task on_finished_;
  IndexSet held_;
};

class ComparingDestination final : public SinkFactory {
 public:
  ComparingDestination(TrueObjectPtr object, Task on_finished)
      : object_(std::move(object)), on_finished_(std::move(on_finished)) {}

  std::unique_ptr<ChunkSink> open_sink(const Orders&, const Layout&, const DigestTable&,
                                       IoWatchdog&) override {
    return std::make_unique<ComparingSink>(object_, on_finished_);
  }

 private:
  TrueObjectPtr object_;
  Task on_finished_;
};

class FakeDownload final : public OriginDownload {
 public:
  FakeDownload(Scheduler& loop, JobRunner& jobs, TrueObjectPtr object,
               std::shared_ptr<ChunkStore> store,
               std::function<Clock::time_point(std::size_t)> book,
               std::function<void(const Delivery&)> on_fetched)
      : loop_(loop),
        jobs_(jobs),
        object_(std::move(object)),
        store_(std::move(store)),
        book_(std::move(book)),
        on_fetched_(std::move(on_fetched)) {}

  void add(const ChunkList& chunks) override {
    queue_.insert(chunks.begin(), chunks.end());
    start_next();
  }
  void remove(const ChunkList& chunks) override {
    for (const ChunkId chunk : chunks) queue_.erase(chunk);
  }
  void stop() override {
    queue_.clear();
    on_wire_.clear();
  }

 private:
  static constexpr std::size_t kChunksOnWire = 2;

  void start_next() {
    while (!queue_.empty() && on_wire_.size() < kChunksOnWire) {
      const ChunkId chunk = queue_.extract(queue_.begin()).value();
      const auto timer = on_wire_.emplace(on_wire_.end(), loop_);
      timer->after(book_(object_->layout.extent(chunk).length) - loop_.now(), [this, timer, chunk] {
        take(chunk);
        on_wire_.erase(timer);
        start_next();
      });
    }
  }

  void take(ChunkId chunk) {
    jobs_.run([store = store_, object = object_, chunk, on_fetched = on_fetched_](IoWatchdog&) {
      const auto bytes = bytes_at(*object, object->layout.extent(chunk));
      Delivery delivery;
      store->fetched += ByteCount::uncompressed(bytes.size());
      store->accept({{.chunk = chunk, .digest = digest_of(bytes)}, bytes, true}, link_cursor(),
                    delivery);
      return std::bind_front(on_fetched, delivery);
    });
  }

  Scheduler& loop_;
  JobRunner& jobs_;
  TrueObjectPtr object_;
  std::shared_ptr<ChunkStore> store_;
  std::function<Clock::time_point(std::size_t)> book_;
  std::function<void(const Delivery&)> on_fetched_;
  std::set<ChunkId> queue_;
  std::list<Timer> on_wire_;
};

std::shared_ptr<ChunkStore> store_of(const TrueObject& object, std::shared_ptr<ChunkSource> source,
                                     const TrueObjectPtr& base) {
  MemoryFolder::Files files;
  if (base) files[kObjectPath] = {base, &base->bytes};
  return std::make_shared<ChunkStore>(
      object.layout, std::move(source), std::vector<EntryId>(),
      TransferOptions{.compress = Compression::never},
      base ? as_base(std::make_shared<const MemoryFolder>("base", 0, files)) : nullptr);
}

}  // namespace

TrueObject::TrueObject(std::uint64_t number, std::string content)
    : bytes(std::move(content)),
      id{number, number, bytes.size()},
      layout(one_file_of(bytes.size())) {}

std::shared_ptr<ChunkStore> fake_held_object(const TrueObjectPtr& object, const TrueObjectPtr& base,
                                             Task before_read) {
  return store_of(*object, std::make_shared<TrueSource>(object, std::move(before_read)), base);
}

std::shared_ptr<ChunkStore> fake_wanted_object(const TrueObjectPtr& object,
                                               const TrueObjectPtr& base) {
  return store_of(*object, nullptr, base);
}

std::shared_ptr<SinkFactory> fake_object_destination(TrueObjectPtr object, Task on_finished) {
  return std::make_shared<ComparingDestination>(std::move(object), std::move(on_finished));
}

std::unique_ptr<OriginDownload> fake_download(Scheduler& loop, JobRunner& jobs,
                                              TrueObjectPtr object,
                                              std::shared_ptr<ChunkStore> store,
                                              std::function<Clock::time_point(std::size_t)> book,
                                              std::function<void(const Delivery&)> on_fetched) {
  return std::make_unique<FakeDownload>(loop, jobs, std::move(object), std::move(store),
                                        std::move(book), std::move(on_fetched));
}

}  // namespace weightcast::sim
