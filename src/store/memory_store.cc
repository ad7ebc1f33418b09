#include "store/memory_store.h"

#include <atomic>

#include "base/copy_bytes.h"
#include "base/strings.h"
#include "core/filter.h"

namespace weightcast {
namespace {

Content copy_out(const std::string& file, const Extent& extent, std::span<char> buffer) {
  file.copy(buffer.data(), extent.length, extent.offset);
  return {buffer.first(extent.length)};
}

class MemorySource final : public ChunkSource {
 public:
  MemorySource(std::shared_ptr<MemoryFolder> folder, const Filter& filter)
      : folder_(std::move(folder)), files_(folder_->files()) {
    std::map<std::string, Entry, decltype(&path_less)> entries(path_less);
    for (const auto& [path, content] : files_) {
      if (!filter.selects(path, false)) continue;
      entries[path] = {.path = path, .size = content->size(), .attributes = {.mode = 0644}};
      for (std::string up(parent_of(path)); !up.empty(); up = parent_of(up))
        entries[up] = {.path = up, .kind = EntryKind::directory, .attributes = {.mode = 0755}};
    }
    for (auto& [path, entry] : entries) listing_.append(std::move(entry));
  }

  [[nodiscard]] const Manifest& listing() const override { return listing_; }
  Content read(const Extent& extent, std::span<char> buffer, Cursor& /*cursor*/) const override {
    return copy_out(*files_.at(listing_[extent.entry].path), extent, buffer);
  }
  // It reads one version, whatever happens to the folder.
  void seal(IoWatchdog& /*watchdog*/) override {}
  [[noreturn]] void fail_changed(EntryId listed) const override {
    fail_at(ErrorCode::source_changed, join_path(folder_->path, listing_[listed].path),
            "this changed in memory", "check the host's memory");
  }

 private:
  std::shared_ptr<MemoryFolder> folder_;
  MemoryFolder::Files files_;
  Manifest listing_;
};

class MemoryFile final : public ReadableFile {
 public:
  explicit MemoryFile(std::shared_ptr<const std::string> content) : content_(std::move(content)) {}

  [[nodiscard]] std::uint64_t size() const override { return content_->size(); }
  [[nodiscard]] bool read(std::uint64_t offset, std::span<char> out) const override {
    return offset <= size() && content_->copy(out.data(), out.size(), offset) == out.size();
  }

 private:
  std::shared_ptr<const std::string> content_;
};

class MemoryBase final : public Base {
 public:
  explicit MemoryBase(std::shared_ptr<const MemoryFolder> folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::vector<Listed> list(std::size_t most) const override {
    std::vector<Listed> listed;
    for (const auto& [path, content] : folder_->files()) {
      if (listed.size() < most) listed.push_back({path, content->size()});
    }
    return listed;
  }
  [[nodiscard]] std::unique_ptr<ReadableFile> open(const std::string& path) const override {
    auto content = folder_->find(path);
    return content ? std::make_unique<MemoryFile>(std::move(content)) : nullptr;
  }

 private:
  std::shared_ptr<const MemoryFolder> folder_;
};

class MemorySink final : public ChunkSink {
 public:
  // Entries in `in_place` and in `spared` are left alone.
  MemorySink(std::shared_ptr<MemoryFolder> folder, msg::Terms terms, const Layout& layout,
             IndexSet in_place, IndexSet spared)
      : folder_(std::move(folder)),
        terms_(std::move(terms)),
        layout_(layout),
        in_place_(std::move(in_place)),
        spared_(std::move(spared)),
        before_(folder_->files()),
        staged_(layout.manifest().size()),
        held_(layout.chunk_count()) {
    for (EntryId id = 0; id < staged_.size(); ++id) {
      if (!in_place_.contains(id))
        staged_[id] = std::make_shared<std::string>(layout.manifest()[id].size, '\0');
    }
  }

  [[nodiscard]] bool has_in_place(EntryId entry) const override {
    return in_place_.contains(entry);
  }

  [[nodiscard]] std::size_t candidates(ChunkId chunk) const override {
    const Extent extent = layout_.extent(chunk);
    const auto old = before_.find(layout_.manifest()[extent.entry].path);
    return old != before_.end() && extent.offset + extent.length <= old->second->size() ? 1 : 0;
  }
  [[nodiscard]] bool has_only_base(ChunkId chunk) const override { return candidates(chunk) == 0; }
  std::optional<Content> read_candidate(ChunkId chunk, std::size_t /*candidate*/,
                                        std::span<char> buffer, Cursor& /*cursor*/) const override {
    const Extent extent = layout_.extent(chunk);
    return copy_out(*before_.at(layout_.manifest()[extent.entry].path), extent, buffer);
  }

  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t> /*candidate*/,
             Cursor& /*cursor*/) override {
    const Extent extent = layout_.extent(chunk);
    if (held_[chunk].exchange(true)) return false;
    copy_bytes(bytes, std::span(*staged_[extent.entry]).subspan(extent.offset));
    return true;
  }
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& /*cursor*/) const override {
    return copy_out(*staged_[layout_.extent(chunk).entry], layout_.extent(chunk), buffer);
  }
  std::optional<Content> read_copy(ChunkId /*chunk*/, std::span<char> /*buffer*/,
                                   Cursor& /*cursor*/) const override {
    return std::nullopt;
  }

  bool spool(ChunkId chunk, std::span<const char> delta) override {
    const std::scoped_lock lock(spooling_);
    spooled_.try_emplace(chunk, delta.begin(), delta.end());
    return true;
  }
  std::span<char> read_spooled(ChunkId chunk, std::span<char> buffer) const override {
    const std::scoped_lock lock(spooling_);
    return buffer.first(spooled_.at(chunk).copy(buffer.data(), buffer.size()));
  }

  void finish(EntryId /*entry*/, Cursor& /*cursor*/, IoWatchdog& /*watchdog*/) override {}
  msg::Published publish(std::size_t /*most_change_bytes*/, IoWatchdog& /*watchdog*/) override {
    const Manifest& manifest = layout_.manifest();
    const Filter filter(terms_.include, terms_.exclude);
    msg::Published done;
    folder_->update([&](MemoryFolder::Files& published) {
      MemoryFolder::Files files = published;
      done.files_removed = std::erase_if(files, [&](const auto& file) {
        return terms_.delete_extra && filter.selects(file.first, false) &&
               !manifest.find(file.first);
      });
      for (EntryId id = 0; id < manifest.size(); ++id) {
        if (manifest[id].kind != EntryKind::file || !staged_[id] || spared_.contains(id)) continue;
        auto& file = files[manifest[id].path];
        if (file && *file == *staged_[id]) continue;
        file = staged_[id];
        ++done.files_written;
      }
      if (!terms_.dry_run) published = std::move(files);
    });
    return done;
  }

 private:
  std::shared_ptr<MemoryFolder> folder_;
  msg::Terms terms_;
  const Layout& layout_;
  IndexSet in_place_;
  IndexSet spared_;
  MemoryFolder::Files before_;
  std::vector<std::shared_ptr<std::string>> staged_;  // by entry
  std::vector<std::atomic<bool>> held_;               // by chunk
  mutable std::mutex spooling_;
  std::map<ChunkId, std::string> spooled_;
};

}  // namespace

MemoryFolder::Files MemoryFolder::files() const {
  const std::scoped_lock lock(mutex_);
  return files_;
}

void MemoryFolder::update(const std::function<void(Files&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(files_);
}

std::shared_ptr<const std::string> MemoryFolder::find(const std::string& file) const {
  const std::scoped_lock lock(mutex_);
  const auto found = files_.find(file);
  return found == files_.end() ? nullptr : found->second;
}

std::shared_ptr<const Base> as_base(std::shared_ptr<const MemoryFolder> folder) {
  return std::make_shared<MemoryBase>(std::move(folder));
}

MemoryStore::MemoryStore(Rank rank, std::shared_ptr<MemoryFolder> source,
                         std::shared_ptr<MemoryFolder> destination,
                         const std::shared_ptr<MemoryFolder>& base)
    : rank_(rank),
      source_(std::move(source)),
      destination_(std::move(destination)),
      base_(base ? as_base(base) : nullptr) {}

void MemoryStore::describe(msg::Begin& begin, bool offers) {
  terms_ = begin.terms;
  if (source_) begin.paths.source = source_->path;
  if (destination_) begin.paths.destination = destination_->path;
  begin.paths.destination_is_new = !destination_ || destination_->files().empty();
  if (base_) begin.base = sample_of(*base_);
  if (!offers || !source_) return;
  begin.source = {.path = source_->path, .place = source_->identity, .home = source_->identity};
  begin.in_place = in_place_ = source_ == destination_;
}

Store::Listing MemoryStore::list(IoWatchdog& /*watchdog*/, const Warn& /*warn*/) {
  return {.source = std::make_shared<MemorySource>(source_, Filter(terms_.include, terms_.exclude)),
          .home = source_->identity};
}

msg::Marked MemoryStore::mark(const msg::Mark& order, std::uint64_t job, IoWatchdog& /*watchdog*/,
                              const Warn& /*warn*/) {
  const bool sees_source = terms_.operation == Operation::broadcast &&
                           same_file(destination_->identity, order.source.home);
  const std::scoped_lock lock(destination_->mutex_);
  if (!sees_source) destination_->marks_[job_ = job].insert(rank_);
  return {.place = destination_->identity, .sees_source = sees_source, .path = destination_->path};
}

msg::Looked MemoryStore::look() {
  const std::scoped_lock lock(destination_->mutex_);
  const std::set<Rank>& marks = destination_->marks_[job_];
  return {to_runs({marks.begin(), marks.end()}), !in_place_ && !destination_->files_.empty()};
}

std::unique_ptr<ChunkSink> MemoryStore::open_sink(const Orders& orders, const Layout& layout,
                                                  const DigestTable& /*digests*/,
                                                  IoWatchdog& /*watchdog*/) {
  msg::Terms terms = terms_;
  terms.delete_extra = terms.delete_extra && !in_place_;
  const EntryId entries = layout.manifest().size();
  return std::make_unique<MemorySink>(destination_, std::move(terms), layout,
                                      in_place_ ? orders.own : IndexSet(entries),
                                      IndexSet(orders.start.spared, entries));
}

// A writer's update is visible at once.
void MemoryStore::confirm(const msg::Confirm& /*confirm*/, IoWatchdog& /*watchdog*/) {}

void MemoryStore::close(bool /*keep*/, IoWatchdog& /*watchdog*/) {
  if (!destination_) return;
  const std::scoped_lock lock(destination_->mutex_);
  destination_->marks_[job_].erase(rank_);
  if (destination_->marks_[job_].empty()) destination_->marks_.erase(job_);
}

}  // namespace weightcast
