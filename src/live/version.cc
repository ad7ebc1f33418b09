#include "live/version.h"

#include <numeric>

#include "store/digest_table.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

class VersionSource final : public ChunkSource {
 public:
  explicit VersionSource(VersionPtr version) : version_(std::move(version)) {
    const Manifest& all = version_->table->layout.manifest();
    for (EntryId entry = 0; entry < all.size(); ++entry) {
      if (!version_->has(entry)) continue;
      listing_.append(all[entry]);
      entries_.push_back(entry);
    }
  }

  [[nodiscard]] const Manifest& listing() const override { return listing_; }
  Content read(const Extent& extent, std::span<char> buffer, Cursor& /*cursor*/) const override {
    version_->read(entries_[extent.entry], extent.offset, buffer.first(extent.length));
    return {buffer.first(extent.length)};
  }
  void seal(IoWatchdog& /*watchdog*/) override {}
  [[noreturn]] void fail_changed(EntryId /*listed*/) const override {
    fail(ErrorCode::corrupt, fmt::format("version {} has changed in memory", version_->info.number),
         "check the host's memory");
  }

 private:
  VersionPtr version_;
  Manifest listing_;
  std::vector<EntryId> entries_;  // by place in the listing
};

class VersionFile final : public ReadableFile {
 public:
  VersionFile(VersionPtr version, EntryId entry) : version_(std::move(version)), entry_(entry) {}

  [[nodiscard]] std::uint64_t size() const override {
    return version_->table->layout.manifest()[entry_].size;
  }
  [[nodiscard]] bool read(std::uint64_t offset, std::span<char> out) const override {
    if (offset > size() || out.size() > size() - offset) return false;
    version_->read(entry_, offset, out);
    return true;
  }

 private:
  VersionPtr version_;
  EntryId entry_;
};

class VersionBase final : public Base {
 public:
  explicit VersionBase(VersionPtr version) : version_(std::move(version)) {}

  [[nodiscard]] std::vector<Listed> list(std::size_t most) const override {
    std::vector<Listed> listed;
    for (const Entry& entry : version_->table->layout.manifest().entries()) {
      if (listed.size() < most) listed.push_back({entry.path, entry.size});
    }
    return listed;
  }
  [[nodiscard]] std::unique_ptr<ReadableFile> open(const std::string& path) const override {
    const auto entry = version_->table->layout.manifest().find(path);
    return entry && version_->has(*entry) ? std::make_unique<VersionFile>(version_, *entry)
                                          : nullptr;
  }

 private:
  VersionPtr version_;
};

std::shared_ptr<Block> block_in(const Version& version, ChunkId chunk,
                                const std::shared_ptr<Allocator>& allocator) {
  const Extent extent = version.table->layout.extent(chunk);
  const std::uint64_t start = version.image->offsets.by_entry[extent.entry].value_or(0);
  return std::make_shared<Block>(allocator, version.image->memory, start + extent.offset,
                                 extent.length);
}

class VersionSink final : public ChunkSink {
 public:
  // `blocks` is by chunk. `candidates` may be null.
  VersionSink(std::shared_ptr<Version> version, std::vector<std::shared_ptr<Block>> blocks,
              std::shared_ptr<const Base> candidates, const DigestTable& digests)
      : version_(std::move(version)),
        blocks_(std::move(blocks)),
        candidates_(std::move(candidates)),
        digests_(digests) {}

  // What is not selected needs no copy.
  [[nodiscard]] bool has_in_place(EntryId entry) const override { return !version_->has(entry); }

  [[nodiscard]] std::size_t candidates(ChunkId chunk) const override {
    return candidate_file(chunk) ? 1 : 0;
  }
  [[nodiscard]] bool has_only_base(ChunkId /*chunk*/) const override { return !candidates_; }
  std::optional<Content> read_candidate(ChunkId chunk, std::size_t /*candidate*/,
                                        std::span<char> buffer, Cursor& /*cursor*/) const override {
    const Extent extent = layout_.extent(chunk);
    const Content content{buffer.first(extent.length)};
    return candidate_file(chunk)->read(extent.offset, content.bytes) ? std::optional(content)
                                                                     : std::nullopt;
  }

  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t> /*candidate*/,
             Cursor& /*cursor*/) override {
    if (!blocks_[chunk]) fail_unexpected_message();
    std::shared_ptr<Revision> revision = blocks_[chunk]->add(bytes);
    const std::scoped_lock lock(mutex_);
    if (version_->chunks[chunk]) return false;
    version_->chunks[chunk] = std::move(revision);
    version_->digests[chunk] = digests_.find(chunk).value_or(Digest{});
    return true;
  }
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& /*cursor*/) const override {
    const Content content{buffer.first(layout_.extent(chunk).length)};
    version_->chunks[chunk]->read(0, content.bytes);
    return content;
  }
  std::optional<Content> read_copy(ChunkId /*chunk*/, std::span<char> /*buffer*/,
                                   Cursor& /*cursor*/) const override {
    return std::nullopt;
  }

  // All that take one version together have the same base.
  bool spool(ChunkId /*chunk*/, std::span<const char> /*delta*/) override { return false; }
  std::span<char> read_spooled(ChunkId /*chunk*/, std::span<char> /*buffer*/) const override {
    fail_unexpected_message();
  }

  void finish(EntryId /*entry*/, Cursor& /*cursor*/, IoWatchdog& /*watchdog*/) override {}
  // A version is nobody's to see until it is asked for.
  msg::Published publish(std::size_t /*most_change_bytes*/, IoWatchdog& /*watchdog*/) override {
    return {};
  }

 private:
  [[nodiscard]] std::unique_ptr<ReadableFile> candidate_file(ChunkId chunk) const {
    const std::string& path = layout_.manifest()[layout_.extent(chunk).entry].path;
    return candidates_ ? candidates_->open(path) : nullptr;
  }

  std::shared_ptr<Version> version_;
  const Layout& layout_ = version_->table->layout;
  std::vector<std::shared_ptr<Block>> blocks_;
  std::shared_ptr<const Base> candidates_;
  const DigestTable& digests_;
  std::mutex mutex_;  // for a chunk that comes twice at once
};

std::shared_ptr<Image> new_image(const TensorTable& table, const TensorSelection& selection,
                                 Allocator& allocator) {
  auto image = std::make_shared<Image>(Image{selection.place(table)});
  image->memory = allocator.allocate(image->offsets.size);
  return image;
}

std::shared_ptr<Version> empty_version(VersionInfo info, std::shared_ptr<const TensorTable> table) {
  auto version = std::make_shared<Version>(Version{std::move(info), std::move(table)});
  version->chunks.resize(version->table->layout.chunk_count());
  version->digests.resize(version->chunks.size());
  return version;
}

}  // namespace

void Version::read(EntryId entry, std::uint64_t offset, std::span<char> out) const {
  const ChunkId first = table->layout.chunks_of(entry).first;
  while (!out.empty()) {
    const std::size_t within = offset % kLiveChunkBytes;
    const std::size_t length = std::min(out.size(), kLiveChunkBytes - within);
    chunks[first + (offset / kLiveChunkBytes)]->read(within, out.first(length));
    out = out.subspan(length);
    offset += length;
  }
}

std::vector<Digest> Version::item_digests() const {
  std::vector<Digest> result;
  for (const TableItem& item : table->items) {
    Digest digest = digest_of(item.dtype);
    for (const std::uint64_t extent : item.shape) digest = chain(digest, {extent});
    const Run run = table->layout.chunks_of(table->entry_of(result.size()));
    const auto own = std::span(digests).subspan(run.first, run.count);
    result.push_back(std::accumulate(own.begin(), own.end(), digest, chain));
  }
  return result;
}

std::shared_ptr<ChunkSource> as_source(VersionPtr version) {
  return std::make_shared<VersionSource>(std::move(version));
}

std::shared_ptr<const Base> as_base(VersionPtr version) {
  return version ? std::make_shared<VersionBase>(std::move(version)) : nullptr;
}

VersionPtr copy_version(VersionInfo info, std::shared_ptr<const TensorTable> table,
                        const TensorSelection& selection,
                        const std::shared_ptr<Allocator>& allocator, std::span<const char> bytes) {
  const auto version = empty_version(std::move(info), std::move(table));
  version->image = new_image(*version->table, selection, *allocator);
  for (ChunkId chunk = 0; chunk < version->chunks.size(); ++chunk) {
    const Extent extent = version->table->layout.extent(chunk);
    const auto start = version->image->offsets.by_entry[extent.entry];
    if (!start) continue;
    version->chunks[chunk] = block_in(*version, chunk, allocator)
                                 ->add(bytes.subspan(*start + extent.offset, extent.length));
    version->digests[chunk] =
        digest_of(version->image->memory->bytes().subspan(*start + extent.offset, extent.length));
  }
  return version;
}

VersionReceiver::VersionReceiver(VersionInfo info, std::shared_ptr<const TensorTable> table,
                                 TensorSelection selection, std::shared_ptr<Allocator> allocator,
                                 VersionPtr earlier, bool deltas)
    : version_(empty_version(std::move(info), std::move(table))),
      selection_(std::move(selection)),
      allocator_(std::move(allocator)),
      earlier_(std::move(earlier)),
      deltas_(deltas) {}

std::unique_ptr<ChunkSink> VersionReceiver::open_sink(const Orders& /*orders*/,
                                                      const Layout& layout,
                                                      const DigestTable& digests,
                                                      IoWatchdog& /*watchdog*/) {
  const VersionPtr earlier = std::exchange(earlier_, nullptr);
  const bool shares_image = earlier && earlier->table->digest == version_->table->digest;
  version_->image =
      shares_image ? earlier->image : new_image(*version_->table, selection_, *allocator_);
  std::vector<std::shared_ptr<Block>> blocks(layout.chunk_count());
  for (ChunkId chunk = 0; chunk < blocks.size(); ++chunk) {
    if (!version_->has(layout.extent(chunk).entry)) continue;
    blocks[chunk] =
        shares_image ? earlier->chunks[chunk]->block() : block_in(*version_, chunk, allocator_);
  }
  return std::make_unique<VersionSink>(version_, std::move(blocks),
                                       as_base(deltas_ ? nullptr : earlier), digests);
}

}  // namespace weightcast
