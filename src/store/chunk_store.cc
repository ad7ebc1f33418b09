#include "store/chunk_store.h"

#include "base/copy_bytes.h"
#include "store/synthetic.h"
#include "wire/frame.h"

namespace weightcast {

void ChunkStore::open_sink(Store& store, Store::Orders orders, IoWatchdog& watchdog) {
  orders.own = IndexSet(layout.manifest().size());
  for (EntryId entry = 0; entry < layout.manifest().size(); ++entry) {
    if (own.has(entry)) orders.own.insert(entry);
  }
  sink_ = store.open_sink(orders, layout, digests, watchdog);
  has_sink_ = true;
}

ChunkSink& ChunkStore::sink() const {
  if (!has_sink_) fail_unexpected_message();
  return *sink_;
}

bool ChunkStore::accept(const Incoming& chunk, Cursor& cursor, Delivery& delivery) {
  const ChunkHeader& header = chunk.header;
  const std::uint32_t length = layout.extent(header.chunk).length;
  const auto plain = decode_chunk(header.encoding, chunk.payload, is_sparse(header.chunk),
                                  cursor.compressor, cursor.buffer(length));
  // A relay that has written nothing passes on made-up bytes, so one chunk may have two digests.
  if (!plain || (!chunk.hashed_here && digest_of_chunk(*plain, length) != header.digest) ||
      (!skips_writing(options.bench_mode) && !digests.record(header.chunk, header.digest))) {
    return false;
  }
  if (!sink().write(header.chunk, *plain, chunk.candidate, cursor)) return true;
  (chunk.candidate ? delivery.found : delivery.stored).push_back(header.chunk);
  const auto compressed =
      header.encoding == Encoding::compressed ? chunk.payload : chunk.compressed;
  if (!compressed.empty()) relay_cache.keep(header.chunk, compressed);
  return true;
}

Delivery ChunkStore::accept(const Batch& batch, Cursor& cursor, IoWatchdog& watchdog) {
  const auto using_disk = watchdog.use_disk();
  Delivery delivery;
  std::span<const char> rest = batch.payload;
  for (const ChunkHeader& header : batch.headers) {
    if (!takes_batches || options.dry_run || header.chunk >= layout.chunk_count() ||
        owns(header.chunk))
      fail_protocol("a peer sent a chunk that nobody asked for");
    watchdog.heartbeat();
    came_plain_[header.chunk] = header.encoding != Encoding::compressed;
    if (!accept({header, rest.first(header.length)}, cursor, delivery))
      delivery.damaged.push_back(header.chunk);
    rest = rest.subspan(header.length);
  }
  received += traffic_of(batch);
  chunks_damaged += delivery.damaged.size();
  return delivery;
}

ByteCount ChunkStore::traffic_of(const ChunkHeader& header) const {
  const bool compressed = header.encoding == Encoding::compressed;
  return {.plain = compressed ? layout.extent(header.chunk).length : header.length,
          .wire = header.length};
}

ByteCount ChunkStore::traffic_of(const Batch& batch) const {
  ByteCount traffic;
  for (const ChunkHeader& header : batch.headers) traffic += traffic_of(header);
  return traffic;
}

ChunkStore::Incoming ChunkStore::as_incoming(ChunkId chunk, const Content& content) const {
  return {{.chunk = chunk,
           .encoding = content.hole ? Encoding::zeros : Encoding::plain,
           .digest = digests.find(chunk).value_or(Digest{})},
          content.plain()};
}

bool ChunkStore::take_locally(ChunkId chunk, Cursor& cursor, Delivery& delivery) {
  const auto buffer = cursor.buffer(layout.extent(chunk).length);
  const std::size_t candidates = sink().candidates(chunk);
  if (candidates > 0 && owns(chunk)) hash(chunk, cursor);
  for (std::size_t candidate = 0; candidate < candidates; ++candidate) {
    const auto content = sink_->read_candidate(chunk, candidate, buffer, cursor);
    if (!content) continue;
    Incoming incoming = as_incoming(chunk, *content);
    incoming.candidate = candidate;
    if (accept(incoming, cursor, delivery)) return true;
  }
  if (!owns(chunk)) return false;
  if (options.dry_run) {
    delivery.stored.push_back(chunk);
    return true;
  }
  Incoming incoming = as_incoming(chunk, own.read(chunk, buffer, cursor));
  incoming.hashed_here = true;
  return accept(incoming, cursor, delivery);
}

ChunkHeader ChunkStore::load(ChunkId chunk, Coding coding, std::span<char> buffer, Cursor& cursor) {
  const RelayCache::Bytes kept = relay_cache.take(chunk);
  if (!owns(chunk) && skips_writing(options.bench_mode)) {
    const std::uint32_t length = layout.extent(chunk).length;
    fill_synthetic(buffer.first(length), chunk);
    return {.chunk = chunk, .length = length, .digest = digest_of(buffer.first(length))};
  }
  if (kept && coding != Coding::none) {
    copy_bytes(*kept, buffer);
    return {chunk, Encoding::compressed, static_cast<std::uint32_t>(kept->size()),
            digests.find(chunk).value_or(Digest{})};
  }
  // Of an own chunk our copy is preferred, since the source may be on a slow mount and have left
  // the page cache. But whatever has happened to the copy, the source is still whole.
  auto content = owns(chunk) && has_sink_ ? sink_->read_copy(chunk, buffer, cursor) : std::nullopt;
  if (!content)
    content = owns(chunk) ? own.read(chunk, buffer, cursor) : sink().read(chunk, buffer, cursor);
  ChunkHeader header{.chunk = chunk, .digest = digests.find(chunk).value_or(Digest{})};
  encode_chunk(*content, is_sparse(chunk),
               coding == Coding::compress ? &cursor.compressor : nullptr, header);
  return header;
}

std::optional<ChunkStore::FileRange> ChunkStore::locate(const ChunkList& chunks,
                                                        Cursor& cursor) const {
  const Extent first = layout.extent(chunks.front());
  if (!has_sink_ || must_copy || own.has(first.entry) || is_sparse(chunks.front()) ||
      relay_cache.has_any(chunks))
    return std::nullopt;
  FileRange range{.offset = first.offset};
  for (const ChunkId chunk : chunks) {
    const Extent extent = layout.extent(chunk);
    if (chunk != chunks.front() + range.headers.size() || extent.entry != first.entry)
      return std::nullopt;
    const auto file = sink_->private_file(chunk, cursor);
    if (!file) return std::nullopt;
    range.file = *file;
    range.headers.push_back({.chunk = chunk,
                             .length = extent.length,
                             .digest = digests.find(chunk).value_or(Digest{})});
  }
  return range;
}

void ChunkStore::hash(ChunkId chunk, Cursor& cursor) const {
  if (!digests.find(chunk)) own.read(chunk, cursor.buffer(layout.extent(chunk).length), cursor);
}

}  // namespace weightcast
