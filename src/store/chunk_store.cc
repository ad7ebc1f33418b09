#include "store/chunk_store.h"

#include "base/copy_bytes.h"
#include "store/synthetic.h"
#include "wire/frame.h"

namespace weightcast {

// An entry, as far as this member holds it.
class ChunkStore::HeldFile final : public ReadableFile {
 public:
  HeldFile(const ChunkStore& store, EntryId entry) : store_(store), entry_(entry) {}

  [[nodiscard]] std::uint64_t size() const override {
    return store_.layout.manifest()[entry_].size;
  }

  [[nodiscard]] bool read(std::uint64_t offset, std::span<char> out) const override {
    Cursor cursor;
    for (ChunkId chunk = store_.layout.chunks_of(entry_).first; !out.empty(); ++chunk) {
      const Extent extent = store_.layout.extent(chunk);
      if (extent.offset + extent.length <= offset) continue;
      if (!store_.owns(chunk) && !store_.arrivals_[chunk].held) return false;
      const Content content = store_.read_held(chunk, cursor.buffer(extent.length), cursor);
      if (content.hole) std::ranges::fill(content.bytes, 0);
      const auto rest = content.bytes.subspan(offset - extent.offset);
      const std::size_t taken = std::min(rest.size(), out.size());
      copy_bytes(rest.first(taken), out);
      out = out.subspan(taken);
      offset += taken;
    }
    return true;
  }

 private:
  const ChunkStore& store_;
  EntryId entry_;
};

void ChunkStore::open_sink(SinkFactory& store, SinkFactory::Orders orders, IoWatchdog& watchdog) {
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
  const std::span<char> buffer = cursor.buffer(length);
  std::optional<std::span<const char>> plain;
  if (header.encoding != Encoding::delta) {
    plain = decode_chunk(header.encoding, chunk.payload, is_sparse(header.chunk), cursor.compressor,
                         buffer);
  } else if (const auto preface = DeltaPreface::of(chunk.payload, length)) {
    const bool fits = preface->spans.empty() ||
                      cursor.deltas.read_base(base_, path_of(header.chunk), *preface, buffer);
    if (!fits || options.dry_run) return set_aside(chunk, fits, delivery);
    if (cursor.deltas.apply(*preface, buffer, cursor.compressor)) plain = buffer;
  }
  // A relay that has written nothing passes on made-up bytes, so one chunk may have two digests.
  if (!plain || (!chunk.hashed_here && digest_of_chunk(*plain, length) != header.digest) ||
      (!skips_writing(options.bench_mode) && !digests.record(header.chunk, header.digest))) {
    return false;
  }
  if (!sink().write(header.chunk, *plain, chunk.candidate, cursor)) return true;
  (chunk.candidate ? delivery.found : delivery.stored).push_back(header.chunk);
  arrivals_[header.chunk].held = true;
  if (header.encoding == Encoding::compressed || header.encoding == Encoding::delta)
    relay_cache.keep(header.chunk, header.encoding, chunk.payload);
  if (!chunk.compressed.empty())
    relay_cache.keep(header.chunk, Encoding::compressed, chunk.compressed);
  return true;
}

// The members after this one may have its base, and should not have to wait for the whole chunk.
bool ChunkStore::set_aside(const Incoming& delta, bool fits, Delivery& delivery) {
  const ChunkId chunk = delta.header.chunk;
  if (!digests.record(chunk, delta.header.digest)) return false;
  if (fits) {
    const std::scoped_lock lock(estimating_);
    estimates_.resize(layout.chunk_count());
    estimates_[chunk] = traffic_of(delta.header, delta.payload);
  }
  delivery.unapplied.push_back(chunk);
  if (sink().spool(chunk, delta.payload)) {
    arrivals_[chunk].spooled = true;
    delivery.spooled.push_back(chunk);
  }
  return true;
}

ByteCount ChunkStore::receive(const ChunkHeader& header, std::span<const char> payload,
                              Cursor& cursor, Delivery& delivery) {
  const std::size_t unapplied = delivery.unapplied.size();
  const bool intact = accept({header, payload}, cursor, delivery);
  if (!intact) {
    delivery.damaged.push_back(header.chunk);
    ++chunks_damaged;
  }
  if (options.dry_run) return {};
  if (header.encoding == Encoding::delta && (!intact || delivery.unapplied.size() > unapplied))
    return {.wire = header.length};
  return traffic_of(header, payload);
}

Delivery ChunkStore::accept(const Batch& batch, Cursor& cursor, IoWatchdog& watchdog) {
  const auto using_disk = watchdog.use_disk();
  Delivery delivery;
  std::span<const char> rest = batch.payload;
  for (const ChunkHeader& header : batch.headers) {
    if (!takes_batches || (options.dry_run && header.encoding != Encoding::delta) ||
        header.chunk >= layout.chunk_count() || owns(header.chunk))
      fail_protocol("a peer sent a chunk that nobody asked for");
    watchdog.heartbeat();
    if (header.encoding != Encoding::delta) {
      arrivals_[header.chunk].form = header.encoding == Encoding::compressed
                                         ? Arrival::Form::compressed
                                         : Arrival::Form::plain;
    }
    received += receive(header, rest.first(header.length), cursor, delivery);
    rest = rest.subspan(header.length);
  }
  return delivery;
}

ByteCount ChunkStore::traffic_of(const ChunkHeader& header, std::span<const char> payload) const {
  const std::uint32_t length = layout.extent(header.chunk).length;
  if (header.encoding == Encoding::delta)
    return traffic_of_delta(payload.first(header.length), length);
  return {.plain = header.encoding == Encoding::compressed ? length : header.length,
          .wire = header.length};
}

ByteCount ChunkStore::traffic_of(const Batch& batch) const {
  ByteCount traffic;
  for (auto rest = batch.payload; const ChunkHeader& header : batch.headers)
    traffic += traffic_of(header, std::exchange(rest, rest.subspan(header.length)));
  return traffic;
}

ByteCount ChunkStore::estimate(ChunkId chunk) const {
  const std::scoped_lock lock(estimating_);
  return (estimates_.empty() ? std::nullopt : estimates_[chunk])
      .value_or(ByteCount::uncompressed(layout.extent(chunk).length));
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

// Of an own chunk our copy is preferred, since the source may be on a slow mount and have left the
// page cache. But whatever has happened to the copy, the source is still whole.
Content ChunkStore::read_held(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const {
  if (!owns(chunk)) return sink().read(chunk, buffer, cursor);
  const auto copy = has_sink_ ? sink_->read_copy(chunk, buffer, cursor) : std::nullopt;
  return copy ? *copy : own.read(chunk, buffer, cursor);
}

bool ChunkStore::may_give_delta(ChunkId chunk) const {
  return options.dry_run || arrivals_[chunk].spooled ||
         (base_ && arrivals_[chunk].form == Arrival::Form::other);
}

ChunkHeader ChunkStore::load(ChunkId chunk, Coding coding, std::span<char> buffer, Cursor& cursor,
                             Part part) {
  const Extent extent = layout.extent(chunk);
  const auto header_of = [&](Encoding encoding, std::span<const char> payload) {
    if (payload.data() != buffer.data()) copy_bytes(payload, buffer);
    return ChunkHeader{chunk, encoding, static_cast<std::uint32_t>(payload.size()),
                       digests.find(chunk).value_or(Digest{})};
  };
  const RelayCache::Bytes kept = relay_cache.take(chunk);
  if (!owns(chunk) && skips_writing(options.bench_mode)) {
    fill_synthetic(buffer.first(extent.length), chunk);
    return {
        .chunk = chunk, .length = extent.length, .digest = digest_of(buffer.first(extent.length))};
  }
  const bool as_delta = part == Part::delta && may_give_delta(chunk);
  if (as_delta && arrivals_[chunk].spooled)
    return header_of(Encoding::delta, sink().read_spooled(chunk, buffer));
  if (kept && (kept->encoding == Encoding::delta ? as_delta : coding != Coding::none && !as_delta))
    return header_of(kept->encoding, kept->payload);

  const Content content = read_held(chunk, buffer, cursor);
  if (as_delta && base_ && !content.hole) {
    const HeldFile file(*this, extent.entry);
    const auto delta =
        cursor.deltas.make(base_, {path_of(chunk), file, extent.offset, content.bytes},
                           cursor.compressor, options.dry_run);
    if (!delta.empty()) return header_of(Encoding::delta, delta);
  }
  if (kept && kept->encoding == Encoding::compressed && coding != Coding::none)
    return header_of(kept->encoding, kept->payload);
  ChunkHeader header{.chunk = chunk, .digest = digests.find(chunk).value_or(Digest{})};
  encode_chunk(content, is_sparse(chunk), coding == Coding::compress ? &cursor.compressor : nullptr,
               header);
  if (!as_delta || !options.dry_run) return header;
  return header_of(Encoding::delta,
                   cursor.deltas.estimate_without_base(extent.length, header.length));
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
