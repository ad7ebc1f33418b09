#include "files/file_source.h"

#include <algorithm>

#include "base/fail.h"

namespace weightcast {
namespace {

Content read_listed(const Source& source, const Extent& extent, bool sparse, std::span<char> buffer,
                    Cursor& cursor) {
  const File& file =
      cursor.source.get(extent.entry, [&] { return source.open_file(extent.entry); });
  const auto content = read_content(file, extent, sparse, buffer);
  if (!content) source.fail_changed(extent.entry);
  // The seal would catch a change too, but only after everything had been sent.
  if (extent.offset > 0) source.require_unchanged(extent.entry, file);
  return *content;
}

}  // namespace

std::vector<Digest> hash_file(const Source& source, EntryId listed, std::uint32_t chunk_bytes,
                              Cursor& cursor, IoWatchdog& watchdog) {
  std::vector<Digest> digests;
  const std::uint64_t size = source.listing()[listed].size;
  const bool sparse = source.listing()[listed].sparse();
  for (std::uint64_t offset = 0; offset < size; offset += chunk_bytes) {
    watchdog.step();
    const auto length =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(chunk_bytes, size - offset));
    const Extent extent{.entry = listed, .offset = offset, .length = length};
    digests.push_back(read_listed(source, extent, sparse, cursor.buffer(length), cursor).digest());
  }
  return digests;
}

FileSource::FileSource(std::shared_ptr<Source> source, const std::vector<EntryId>& lost,
                       const Layout& layout, DigestTable& digests, BenchMode bench_mode)
    : source_(std::move(source)),
      layout_(layout),
      digests_(digests),
      makes_up_(skips_reading(bench_mode)) {
  if (!source_) return;
  const Manifest& listing = source_->listing();
  const Manifest& manifest = layout.manifest();
  IndexSet is_lost(listing.size());
  for (const EntryId listed : lost) is_lost.insert(listed);

  listed_.assign(manifest.size(), kNone);
  EntryId entry = 0;
  for (EntryId listed = 0; listed < listing.size(); ++listed) {
    if (is_lost.contains(listed)) continue;
    const Entry& ours = listing[listed];
    while (entry < manifest.size() && manifest[entry].path != ours.path) ++entry;
    if (entry == manifest.size() || manifest[entry].size != ours.size) {
      fail_protocol("the list of files from rank 0 does not hold this member's own");
    }
    listed_[entry] = listed;
  }
}

ChunkList FileSource::chunks() const {
  ChunkList chunks;
  for (EntryId entry = 0; entry < listed_.size(); ++entry) {
    if (has(entry)) append_run(chunks, layout_.chunks_of(entry));
  }
  return chunks;
}

void FileSource::preload(const std::map<EntryId, std::vector<Digest>>& hashed) const {
  if (makes_up_) return;
  for (EntryId entry = 0; entry < listed_.size(); ++entry) {
    const auto found = hashed.find(listed_[entry]);
    const Run run = layout_.chunks_of(entry);
    if (found == hashed.end() || found->second.size() != run.count) continue;
    for (std::uint32_t i = 0; i < run.count; ++i) {
      std::ignore = digests_.record(run.first + i, found->second[i]);
    }
  }
}

Content FileSource::read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const {
  Extent extent = layout_.extent(chunk);
  const bool sparse = layout_.manifest()[extent.entry].sparse();
  extent.entry = listed_[extent.entry];
  if (makes_up_) make_up(buffer.first(extent.length), chunk);
  const Content content = makes_up_ ? Content{buffer.first(extent.length)}
                                    : read_listed(*source_, extent, sparse, buffer, cursor);
  if (!digests_.record(chunk, content.digest())) source_->fail_changed(extent.entry);
  return content;
}

}  // namespace weightcast
