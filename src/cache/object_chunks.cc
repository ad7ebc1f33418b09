#include "cache/object_chunks.h"

#include "pull/file_checker.h"

namespace weightcast {
namespace {

// An agent may relay a hundred objects at once.
constexpr std::size_t kRelayBytesOfObject = 2 << 20;
constexpr std::uint64_t kBytesBetweenWritebacks = 8 << 20;

class ObjectSource final : public ChunkSource {
 public:
  explicit ObjectSource(std::shared_ptr<CachedObject> object) : object_(std::move(object)) {}

  [[nodiscard]] const Manifest& listing() const override { return object_->layout.manifest(); }
  Content read(const Extent& extent, std::span<char> buffer, Cursor& /*cursor*/) const override {
    return {object_->read(
        static_cast<ChunkId>(extent.offset / object_->layout.granularity().chunk_bytes), buffer)};
  }
  void seal(IoWatchdog& /*watchdog*/) override {}
  [[noreturn]] void fail_changed(EntryId /*listed*/) const override {
    fail(ErrorCode::corrupt, "a chunk has changed in memory", "check this host's memory");
  }

 private:
  std::shared_ptr<CachedObject> object_;
};

// Unchecked, since a delta carries the digest of what it was made against.
class ObjectBase final : public Base {
 public:
  explicit ObjectBase(std::shared_ptr<CachedObject> object) : object_(std::move(object)) {}

  [[nodiscard]] std::vector<Listed> list(std::size_t /*most*/) const override {
    return {{object_->layout.manifest()[0].path, object_->id.size}};
  }
  [[nodiscard]] std::unique_ptr<ReadableFile> open(const std::string& /*path*/) const override {
    return std::make_unique<Bytes>(object_);
  }

 private:
  class Bytes final : public ReadableFile {
   public:
    explicit Bytes(std::shared_ptr<CachedObject> object) : object_(std::move(object)) {}

    [[nodiscard]] std::uint64_t size() const override { return object_->id.size; }
    [[nodiscard]] bool read(std::uint64_t offset, std::span<char> out) const override try {
      return object_->content().read_at(offset, out);
    } catch (const Failure&) {
      return false;
    }

   private:
    std::shared_ptr<CachedObject> object_;
  };

  std::shared_ptr<CachedObject> object_;
};

class ObjectSink final : public ChunkSink {
 public:
  ObjectSink(std::shared_ptr<ObjectStore> store, std::shared_ptr<CachedObject> object,
             StatedHash hash, const DigestTable& digests)
      : store_(std::move(store)),
        object_(std::move(object)),
        hash_(std::move(hash)),
        digests_(digests),
        states_(object_->layout.chunk_count()) {
    if (hash_.kind != StatedHash::Kind::none) sha_ = start_hash(hash_, object_->id.size);
  }

  [[nodiscard]] bool has_in_place(EntryId /*entry*/) const override { return false; }
  [[nodiscard]] bool has_only_base(ChunkId /*chunk*/) const override { return false; }
  // What an interrupted fetch has left.
  [[nodiscard]] std::size_t candidates(ChunkId chunk) const override {
    return states_[chunk] == State::missing && object_->digest(chunk) ? 1 : 0;
  }
  std::optional<Content> read_candidate(ChunkId chunk, std::size_t /*candidate*/,
                                        std::span<char> buffer, Cursor& /*cursor*/) const override {
    const Extent extent = object_->layout.extent(chunk);
    const auto bytes = buffer.first(extent.length);
    return object_->content().read_at(extent.offset, bytes) ? std::optional(Content{bytes})
                                                            : std::nullopt;
  }

  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t> candidate,
             Cursor& /*cursor*/) override {
    State was = State::missing;
    if (!states_[chunk].compare_exchange_strong(was, State::writing)) return false;
    if (candidate) {
      object_->note_source(chunk, CachedObject::Source::disk);
    } else {
      object_->write(chunk, bytes, digests_.find(chunk).value_or(Digest{}));
    }
    states_[chunk] = State::written;
    // So that neither the disk nor the hash has much left to do at the end.
    const std::uint64_t written = written_ += bytes.size();
    if (written % kBytesBetweenWritebacks < bytes.size()) object_->content().start_writeback();
    if (const std::unique_lock lock(hashing_, std::try_to_lock); lock) hash_onwards(chunk, bytes);
    return true;
  }

  Content read(ChunkId chunk, std::span<char> buffer, Cursor& /*cursor*/) const override {
    return {object_->read(chunk, buffer)};
  }
  std::optional<Content> read_copy(ChunkId /*chunk*/, std::span<char> /*buffer*/,
                                   Cursor& /*cursor*/) const override {
    return std::nullopt;
  }
  bool spool(ChunkId /*chunk*/, std::span<const char> /*delta*/) override { return false; }
  std::span<char> read_spooled(ChunkId /*chunk*/, std::span<char> /*buffer*/) const override {
    return {};
  }

  void finish(EntryId /*entry*/, Cursor& /*cursor*/, IoWatchdog& watchdog) override {
    const std::scoped_lock lock(hashing_);
    for (; sha_ && hashed_ < states_.size(); watchdog.step()) hash_onwards(UINT32_MAX, {});
    if (sha_ && sha_->finish() != hash_.hex) {
      fail(ErrorCode::source_changed,
           fmt::format("what came does not have the hash {}, which the origin states", hash_.hex),
           "check the origin and any proxy before it, then ask again");
    }
    const auto flushing = watchdog.flush();
    store_->commit(*object_);
  }

  msg::Published publish(std::size_t /*most_change_bytes*/, IoWatchdog& /*watchdog*/) override {
    return {};
  }

 private:
  enum class State : std::uint8_t { missing, writing, written };

  // Only so far at a time, since a link waits for it. `fresh` need not be read again.
  void hash_onwards(ChunkId fresh, std::span<const char> bytes) {
    constexpr int kMostChunksAtOnce = 8;
    for (int left = kMostChunksAtOnce;
         sha_ && left > 0 && hashed_ < states_.size() && states_[hashed_] == State::written;
         --left, ++hashed_) {
      if (hashed_ != fresh) buffer_.resize(object_->layout.granularity().chunk_bytes);
      sha_->add(hashed_ == fresh ? bytes : object_->read(hashed_, buffer_));
    }
  }

  std::shared_ptr<ObjectStore> store_;
  std::shared_ptr<CachedObject> object_;
  StatedHash hash_;
  const DigestTable& digests_;
  std::vector<std::atomic<State>> states_;  // by chunk
  std::atomic<std::uint64_t> written_ = 0;
  std::mutex hashing_;  // for the rest
  std::optional<Sha> sha_;
  ChunkId hashed_ = 0;
  std::vector<char> buffer_;
};

class ObjectDestination final : public SinkFactory {
 public:
  ObjectDestination(std::shared_ptr<ObjectStore> store, std::shared_ptr<CachedObject> object,
                    StatedHash hash)
      : store_(std::move(store)), object_(std::move(object)), hash_(std::move(hash)) {}

  std::unique_ptr<ChunkSink> open_sink(const Orders& /*orders*/, const Layout& /*layout*/,
                                       const DigestTable& digests,
                                       IoWatchdog& /*watchdog*/) override {
    return std::make_unique<ObjectSink>(store_, object_, hash_, digests);
  }

 private:
  std::shared_ptr<ObjectStore> store_;
  std::shared_ptr<CachedObject> object_;
  StatedHash hash_;
};

std::shared_ptr<ChunkStore> chunks_of(const CachedObject& object,
                                      std::shared_ptr<ChunkSource> source,
                                      std::shared_ptr<CachedObject> base) {
  return std::make_shared<ChunkStore>(
      object.layout, std::move(source), std::vector<EntryId>(), TransferOptions(),
      base ? std::make_shared<ObjectBase>(std::move(base)) : nullptr, kRelayBytesOfObject);
}

}  // namespace

std::shared_ptr<ChunkStore> chunks_to_serve(const std::shared_ptr<CachedObject>& object,
                                            std::shared_ptr<CachedObject> base) {
  return chunks_of(*object, std::make_shared<ObjectSource>(object), std::move(base));
}

std::shared_ptr<ChunkStore> chunks_to_fetch(const CachedObject& object,
                                            std::shared_ptr<CachedObject> base) {
  auto chunks = chunks_of(object, nullptr, std::move(base));
  for (ChunkId chunk = 0; chunk < object.layout.chunk_count(); ++chunk) {
    if (const auto digest = object.digest(chunk))
      std::ignore = chunks->digests.record(chunk, *digest);
  }
  return chunks;
}

std::shared_ptr<SinkFactory> sink_into(std::shared_ptr<ObjectStore> store,
                                       std::shared_ptr<CachedObject> object, StatedHash hash) {
  return std::make_shared<ObjectDestination>(std::move(store), std::move(object), std::move(hash));
}

}  // namespace weightcast
