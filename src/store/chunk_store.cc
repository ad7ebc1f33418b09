#include "store/chunk_store.h"

#include "files/sparse.h"
#include "wire/frame.h"

namespace weightcast {

void ChunkStore::open_destination(std::shared_ptr<Destination> destination, Policy policy,
                                  IoWatchdog& watchdog) {
  sink_ = std::make_unique<FileSink>(std::move(destination), std::move(policy), layout, digests,
                                     watchdog);
  has_assembler_ = true;
}

FileSink& ChunkStore::sink() const {
  if (!has_assembler_) fail_unexpected_message();
  return *sink_;
}

// Our copy is preferred, since the source may be on a slow mount and have left the page cache. But
// whatever has happened to the copy, the source is still whole.
Content ChunkStore::read_own(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const {
  if (has_assembler_ && sink_->is_staged(chunk)) {
    if (const auto content = sink_->read_if_intact(chunk, buffer, cursor)) return *content;
  }
  return own.read(chunk, buffer, cursor);
}

ChunkHeader ChunkStore::load(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const {
  if (!owns(chunk) && skips_writing(options.bench_mode)) {
    const std::uint32_t length = layout.extent(chunk).length;
    make_up(buffer.first(length), chunk);
    return {.chunk = chunk, .length = length, .digest = digest_of(buffer.first(length))};
  }
  const Content content =
      owns(chunk) ? read_own(chunk, buffer, cursor) : sink().read(chunk, buffer, cursor);

  ChunkHeader header{.chunk = chunk,
                     .encoding = content.hole ? Encoding::zeros : Encoding::plain,
                     .length = content.hole ? 0 : static_cast<std::uint32_t>(content.bytes.size()),
                     .digest = digests.find(chunk).value_or(Digest{})};
  if (!content.hole && layout.manifest()[layout.extent(chunk).entry].sparse()) {
    squeeze(content.bytes, header);
  }
  return header;
}

std::optional<ChunkStore::StagedRun> ChunkStore::find_staged(const ChunkList& chunks,
                                                             Cursor& cursor) const {
  const Extent first = layout.extent(chunks.front());
  if (!has_assembler_ || sink_->is_exposed() || own.has(first.entry) ||
      layout.manifest()[first.entry].sparse()) {
    return std::nullopt;
  }
  StagedRun run{.offset = first.offset};
  for (const ChunkId chunk : chunks) {
    const Extent extent = layout.extent(chunk);
    if (chunk != chunks.front() + run.headers.size() || extent.entry != first.entry ||
        !sink_->is_staged(chunk)) {
      return std::nullopt;
    }
    run.headers.push_back({.chunk = chunk,
                           .length = extent.length,
                           .digest = digests.find(chunk).value_or(Digest{})});
  }
  run.file = sink_->staged_file(first.entry, cursor).fd();
  return run;
}

void ChunkStore::hash(ChunkId chunk, Cursor& cursor) const {
  if (!digests.find(chunk)) own.read(chunk, cursor.buffer(layout.extent(chunk).length), cursor);
}

ChunkStore::Origin ChunkStore::take_locally(ChunkId chunk, Cursor& cursor) const {
  FileSink& destination = sink();
  const bool is_own = owns(chunk);
  if (destination.has_candidate(chunk)) {
    if (is_own) hash(chunk, cursor);
    if (destination.adopt(chunk, cursor)) return Origin::found;
  }
  if (!is_own) return Origin::nowhere;
  if (!destination.policy().dry_run) {
    const auto buffer = cursor.buffer(layout.extent(chunk).length);
    destination.store(chunk, own.read(chunk, buffer, cursor).to_write(), cursor);
  }
  return Origin::own;
}

}  // namespace weightcast
