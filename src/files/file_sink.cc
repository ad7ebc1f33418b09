#include "files/file_sink.h"

#include <algorithm>

#include "base/copy_bytes.h"
#include "base/fail.h"
#include "base/strings.h"
#include "files/publish.h"
#include "files/space.h"
#include "files/sparse.h"

namespace weightcast {
namespace {

constexpr std::uint64_t kWritebackBytes = 8 << 20;
constexpr std::uint64_t kLeastDirectFile = 8 << 20;
// Each fsync costs a journal commit, while one syncfs also waits for other programs' writes. Only a
// local file system is sure to honour syncfs.
constexpr std::uint64_t kMostFilesToSyncSingly = 256;

Policy sparing_reuse(Policy policy) {
  for (const std::string& folder : policy.reuse) {
    policy.undeletable.insert(places_named_by(folder));
  }
  return policy;
}

// It takes only the room that the files leave.
Spool spool_beside(const Manifest& manifest, const Destination& destination) {
  const std::uint64_t room = destination.free_space().bytes;
  return {destination.area().tree().path(), room - std::min(room, manifest.bytes())};
}

}  // namespace

FileSink::FileSink(std::shared_ptr<Destination> destination, std::shared_ptr<DirectWriter> direct,
                   Policy policy, const Layout& layout, const DigestTable& digests,
                   IoWatchdog& watchdog)
    : destination_(std::move(destination)),
      direct_(std::move(direct)),
      policy_(sparing_reuse(std::move(policy))),
      layout_(layout),
      digests_(digests),
      survey_(take_survey(*destination_, manifest(), policy_, watchdog)),
      sync_each_file_(policy_.sync && !policy_.dry_run &&
                      (manifest().files() <= kMostFilesToSyncSingly ||
                       destination_->area().tree().networked())),
      spool_(policy_.dry_run ? Spool() : spool_beside(manifest(), *destination_)),
      homes_(layout.chunk_count()),
      created_(manifest().size()),
      is_direct_(manifest().size()) {
  for (EntryId entry = 0; entry < manifest().size(); ++entry) {
    if (finding(entry).staged_bytes > 0) created_[entry] = true;
  }
}

std::size_t FileSink::candidates(ChunkId chunk) const {
  const Extent extent = layout_.extent(chunk);
  const Finding& found = finding(extent.entry);
  const std::uint64_t end = extent.offset + extent.length;
  if (end <= found.donor_bytes) return kFirstDonor + survey_.donors.size();
  const std::uint64_t existing_bytes = found.status.is_file() ? found.status.size : 0;
  return end <= std::max(existing_bytes, found.staged_bytes) ? std::size_t{kFirstDonor} : 0;
}

bool FileSink::has_only_base(ChunkId chunk) const {
  const Finding& found = finding(layout_.extent(chunk).entry);
  return !survey_.has_other_donors && !found.status.is_file() && found.staged_bytes == 0;
}

std::optional<Content> FileSink::read_from(const auto& open, ChunkId chunk,
                                           std::span<char> buffer) const {
  const Extent extent = layout_.extent(chunk);
  try {
    return read_content(open(extent.entry), extent, manifest()[extent.entry].sparse(), buffer);
  } catch (const Failure&) {
    return std::nullopt;
  }
}

std::optional<Content> FileSink::read_candidate(ChunkId chunk, std::size_t candidate,
                                                std::span<char> buffer, Cursor& cursor) const {
  const Extent extent = layout_.extent(chunk);
  const Finding& found = finding(extent.entry);
  const std::uint64_t end = extent.offset + extent.length;
  if (candidate >= kFirstDonor) {
    const auto file = [&] {
      try {
        return survey_.donors[candidate - kFirstDonor].open_if_there(manifest()[extent.entry].path,
                                                                     Links::follow);
      } catch (const Failure&) {
        return std::optional<File>();
      }
    }();
    return file ? read_from([&](EntryId) -> const File& { return *file; }, chunk, buffer)
                : std::nullopt;
  }
  if (candidate == kLeftOver && end <= found.staged_bytes)
    return read_from([&](EntryId id) -> const File& { return staged_file(id, cursor); }, chunk,
                     buffer);
  const Candidate existing = found.match == Finding::Match::candidate ? kSameSize : kOtherSize;
  return candidate == existing && found.status.is_file() && end <= found.status.size
             ? read_existing(chunk, buffer, cursor)
             : std::nullopt;
}

std::vector<ChunkSink::WholeCandidate> FileSink::whole_candidates(EntryId entry) const {
  const Entry& wanted = manifest()[entry];
  std::vector<WholeCandidate> files;
  const auto look_in = [&](const Directory& folder) {
    try {
      const auto status = folder.status(wanted.path, Links::follow);
      if (!status || !status->is_file() || status->size != wanted.size) return;
      const auto file = std::make_shared<File>(folder.open_to_read(wanted.path, Links::follow));
      files.push_back({status->mtime_ns, [file](std::uint64_t offset, std::span<char> bytes) {
                         return file->read_at(offset, bytes);
                       }});
    } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): then it is no candidate
    }
  };
  if (finding(entry).match == Finding::Match::candidate) look_in(*destination_->directory());
  std::ranges::for_each(survey_.donors, look_in);
  return files;
}

std::optional<Content> FileSink::if_intact(ChunkId chunk, std::optional<Content> content) const {
  return content && content->digest() == digests_.find(chunk) ? content : std::nullopt;
}

std::optional<Content> FileSink::read_existing(ChunkId chunk, std::span<char> buffer,
                                               Cursor& cursor) const {
  const auto open = [&](EntryId entry) -> const File& {
    return cursor.state<OpenFiles>().existing.get(entry, [&] {
      return destination_->directory()->open_to_read(manifest()[entry].path,
                                                     policy_.links_to_files);
    });
  };
  return read_from(open, chunk, buffer);
}

bool FileSink::write(ChunkId chunk, std::span<const char> bytes,
                     std::optional<std::size_t> candidate, Cursor& cursor) {
  // A file of the right size may prove right as a whole, so nothing of it is copied before
  // finish().
  Home home = candidate == kSameSize ? Home::existing : Home::claimed;
  if (candidate == kLeftOver) home = Home::staged;
  // The claim keeps a second copy of a chunk from touching a file that is finished or published.
  Home unclaimed = Home::none;
  if (!homes_[chunk].compare_exchange_strong(unclaimed, home)) return false;
  if (home == Home::claimed && writes()) stage(chunk, bytes, cursor);
  return true;
}

// A page of a file is never used both ways, since the kernel cannot always keep a cached page in
// step with a direct write. So a dead job's file, which is read through the cache, does not suit.
bool FileSink::suits_direct_io(EntryId entry) const {
  const Entry& wanted = manifest()[entry];
  const std::uint32_t chunk_bytes = layout_.granularity().chunk_bytes;
  const bool has_cuts =
      layout_.chunks_of(entry).count != (wanted.size + chunk_bytes - 1) / chunk_bytes;
  return direct_ && wanted.size >= kLeastDirectFile && !wanted.sparse() && !has_cuts &&
         chunk_bytes % DirectWriter::page_bytes() == 0 && direct_->can_write(wanted);
}

// A file's last chunk need not be whole pages.
bool FileSink::is_direct(const Extent& extent) const {
  return is_direct_[extent.entry] && extent.length % DirectWriter::page_bytes() == 0;
}

void FileSink::stage(ChunkId chunk, std::span<const char> bytes, Cursor& cursor) {
  const Extent extent = layout_.extent(chunk);
  const File& file = open_to_write(extent.entry, cursor);
  if (is_direct(extent)) {
    direct_->write(manifest()[extent.entry], extent, bytes);
  } else if (manifest()[extent.entry].sparse()) {
    write_sparsely(file, extent.offset, bytes);
  } else {
    file.write_at(extent.offset, bytes);
  }
  homes_[chunk] = Home::staged;
  std::uint64_t& unflushed = cursor.state<OpenFiles>().unflushed_bytes += bytes.size();
  if (policy_.sync && unflushed >= kWritebackBytes) {
    file.start_writeback();
    unflushed = 0;
  }
}

// A file is created exactly once. If it were created again after someone removed it, it would be
// published with holes where the earlier chunks were.
const File& FileSink::open_to_write(EntryId entry, Cursor& cursor) {
  return cursor.state<OpenFiles>().writing.get(entry, [&] {
    const Entry& wanted = manifest()[entry];
    const Directory& tree = destination_->area().tree();
    const std::scoped_lock lock(creating_.at(entry % creating_.size()));
    if (created_[entry]) return tree.open_to_write(wanted.path, false);
    if (finding(entry).match == Finding::Match::candidate) {
      IoWatchdog unwatched;
      require_space(*destination_, {wanted.data_bytes(), 1}, unwatched);
    }
    File file = tree.open_to_write(wanted.path, true);
    if (wanted.sparse()) file.resize(wanted.size);
    is_direct_[entry] = suits_direct_io(entry);
    created_[entry] = true;
    return file;
  });
}

File FileSink::open_staged(EntryId entry) const {
  const std::string& path = manifest()[entry].path;
  if (auto file = destination_->area().tree().open_if_there(path, Links::stop))
    return std::move(*file);
  if (!exposed_) fail_disturbed(entry);
  return Directory::open(destination_->path(), ErrorCode::destination).open_to_read(path);
}

const File& FileSink::staged_file(EntryId entry, Cursor& cursor) const {
  return cursor.state<OpenFiles>().staged.get(entry, [&] { return open_staged(entry); });
}

std::optional<Content> FileSink::read_staged(ChunkId chunk, std::span<char> buffer,
                                             Cursor& cursor) const {
  const Extent extent = layout_.extent(chunk);
  if (!is_direct(extent)) {
    return read_content(staged_file(extent.entry, cursor), extent,
                        manifest()[extent.entry].sparse(), buffer);
  }
  const Content content{buffer.first(extent.length)};
  if (direct_->read(extent, content.bytes)) return content;
  auto& open = cursor.state<OpenFiles>();
  const File& file = open.staged_directly.get(extent.entry, [&] {
    File opened = open_staged(extent.entry);
    opened.bypass_page_cache();
    return opened;
  });
  if (!open.direct_buffer) open.direct_buffer.emplace(layout_.granularity().chunk_bytes);
  const auto aligned = open.direct_buffer->bytes().first(extent.length);
  if (!file.read_at(extent.offset, aligned)) return std::nullopt;
  copy_bytes(aligned, content.bytes);
  return content;
}

Content FileSink::read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const {
  const Extent extent = layout_.extent(chunk);
  std::optional<Content> content;
  if (is_staged(chunk) && !exposed_) {
    content = read_staged(chunk, buffer, cursor);
  } else {
    content = is_staged(chunk) ? read_copy(chunk, buffer, cursor)
                               : if_intact(chunk, read_existing(chunk, buffer, cursor));
  }
  if (!content) fail_disturbed(extent.entry);
  return *content;
}

std::optional<Content> FileSink::read_copy(ChunkId chunk, std::span<char> buffer,
                                           Cursor& cursor) const {
  if (!is_staged(chunk)) return std::nullopt;
  try {
    return if_intact(chunk, read_staged(chunk, buffer, cursor));
  } catch (const Failure&) {
    return std::nullopt;
  }
}

std::optional<int> FileSink::private_file(ChunkId chunk, Cursor& cursor) const {
  if (exposed_ || !is_staged(chunk) || is_direct_[layout_.extent(chunk).entry]) return std::nullopt;
  return staged_file(layout_.extent(chunk).entry, cursor).fd();
}

bool FileSink::keeps(EntryId entry) const {
  if (policy_.in_place.contains(entry)) return true;
  if (finding(entry).match != Finding::Match::candidate) return false;
  // A new mode or time would reach the file's other names too.
  const Status& found = finding(entry).status;
  if (found.hard_linked && !policy_.umask && found.attributes() != manifest()[entry].attributes)
    return false;
  const Run run = layout_.chunks_of(entry);
  return std::ranges::all_of(std::span(homes_).subspan(run.first, run.count),
                             [](const auto& home) { return home == Home::existing; });
}

bool FileSink::still_matches(EntryId entry, IoWatchdog& watchdog) const {
  const auto status = status_at(*destination_->directory(), manifest()[entry], policy_);
  if (!status || !looks_like(*destination_->directory(), manifest()[entry], *status)) return false;
  Cursor cursor;
  const Run run = layout_.chunks_of(entry);
  for (ChunkId chunk = run.first; chunk < run.first + run.count; ++chunk) {
    watchdog.step();
    if (!if_intact(chunk,
                   read_existing(chunk, cursor.buffer(layout_.extent(chunk).length), cursor)))
      return false;
  }
  return true;
}

void FileSink::finish(EntryId entry, Cursor& cursor, IoWatchdog& watchdog) {
  watchdog.step();
  if (!writes() || policy_.spared.contains(entry) || keeps(entry)) return;
  const Entry& wanted = manifest()[entry];
  const Directory& tree = destination_->area().tree();
  if (wanted.kind == EntryKind::link) {
    tree.make_parents(wanted.path);
    tree.make_link(wanted.path, wanted.target);
    tree.set_mtime(wanted.path, wanted.attributes.mtime_ns);
    return;
  }

  const Run run = layout_.chunks_of(entry);
  for (ChunkId chunk = run.first; chunk < run.first + run.count; ++chunk) {
    if (is_staged(chunk)) continue;
    watchdog.step();
    const Content content = read(chunk, cursor.buffer(layout_.extent(chunk).length), cursor);
    stage(chunk, content.plain(), cursor);
  }
  if (is_direct_[entry]) direct_->wait(entry, watchdog);
  // Opened before its mode may forbid that. This is also what creates an empty file.
  const bool needs_opening = sync_each_file_ || !created_[entry];
  const File* file = needs_opening ? &open_to_write(entry, cursor) : nullptr;
  tree.set_mode(wanted.path, policy_.mode_of(wanted));
  tree.set_mtime(wanted.path, wanted.attributes.mtime_ns);
  if (sync_each_file_ && file != nullptr) {
    const auto flushing = watchdog.flush();
    file->sync();
  }
}

msg::Published FileSink::publish(std::size_t most_change_bytes, IoWatchdog& watchdog) {
  if (policy_.bench_mode != BenchMode::none) {
    flush(watchdog);
    return {};
  }
  exposed_ = true;
  return publish_files(*this, most_change_bytes, watchdog);
}

void FileSink::flush(IoWatchdog& watchdog) const {
  const bool any_written = std::ranges::any_of(created_, [](const auto& is) { return is.load(); });
  if (!policy_.sync || sync_each_file_ || !any_written) return;
  const auto flushing = watchdog.flush();
  destination_->area().tree().open_to_read("").sync_file_system();
}

void FileSink::fail_disturbed(EntryId entry) const {
  fail_at(ErrorCode::destination, join_path(destination_->path(), manifest()[entry].path),
          "another process changed this file during the transfer",
          "let one job at a time write there, then run again");
}

}  // namespace weightcast
