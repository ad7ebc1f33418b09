#include "store/own_files.h"

#include "base/fail.h"
#include "store/synthetic.h"

namespace weightcast {

std::vector<Digest> hash_file(const ChunkSource& source, EntryId listed, std::uint32_t chunk_bytes,
                              Cursor& cursor, IoWatchdog& watchdog) {
  std::vector<Digest> digests;
  const std::uint64_t size = source.listing()[listed].size;
  for (std::uint64_t offset = 0; offset < size; offset += chunk_bytes) {
    watchdog.step();
    const auto length =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(chunk_bytes, size - offset));
    const Extent extent{.entry = listed, .offset = offset, .length = length};
    digests.push_back(source.read(extent, cursor.buffer(length), cursor).digest());
  }
  return digests;
}

OwnFiles::OwnFiles(std::shared_ptr<ChunkSource> source, const std::vector<EntryId>& lost,
                   const Layout& layout, DigestTable& digests, BenchMode bench_mode)
    : source_(std::move(source)),
      layout_(layout),
      digests_(digests),
      is_synthetic_(skips_reading(bench_mode)) {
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
      fail_protocol("the list of files from the coordinator does not hold this member's own");
    }
    listed_[entry] = listed;
  }
}

ChunkList OwnFiles::chunks() const {
  ChunkList chunks;
  for (EntryId entry = 0; entry < listed_.size(); ++entry) {
    if (has(entry)) append_run(chunks, layout_.chunks_of(entry));
  }
  return chunks;
}

void OwnFiles::preload(const std::map<EntryId, std::vector<Digest>>& hashed) const {
  if (is_synthetic_) return;
  for (EntryId entry = 0; entry < listed_.size(); ++entry) {
    const auto found = hashed.find(listed_[entry]);
    const Run run = layout_.chunks_of(entry);
    if (found == hashed.end() || found->second.size() != run.count) continue;
    for (std::uint32_t i = 0; i < run.count; ++i) {
      std::ignore = digests_.record(run.first + i, found->second[i]);
    }
  }
}

Content OwnFiles::read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const {
  Extent extent = layout_.extent(chunk);
  extent.entry = listed_[extent.entry];
  if (is_synthetic_) fill_synthetic(buffer.first(extent.length), chunk);
  const Content content =
      is_synthetic_ ? Content{buffer.first(extent.length)} : source_->read(extent, buffer, cursor);
  if (!digests_.record(chunk, content.digest())) source_->fail_changed(extent.entry);
  return content;
}

}  // namespace weightcast
