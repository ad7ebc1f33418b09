#include "cache/cached_object.h"

#include "base/checksums.h"
#include "base/codec.h"
#include "base/strings.h"

namespace weightcast {
namespace {

// Under this name a delta matches tensors by their names, if the file proves to have any.
constexpr const char* kObjectName = "object.safetensors";
constexpr std::size_t kUsualHops = 8;

Layout layout_of(const ObjectId& id) {
  Manifest manifest;
  manifest.append({.path = kObjectName, .size = id.size});
  return {std::move(manifest), granularity_of(id)};
}

}  // namespace

ObjectId identify_object(const std::string& origin, const Pin& pin) {
  const std::string hex =
      sha256_hex(pin.by_content ? "hash " + pin.version
                                : fmt::format("{} {}", pin.version, join_path(origin, pin.key)));
  return {parse_unsigned(hex.substr(0, 16), 16).value_or(0),
          parse_unsigned(hex.substr(16, 16), 16).value_or(0), pin.size};
}

// A pull's, whose chunks are fixed by the format of its receipts.
Granularity granularity_of(const ObjectId& id) {
  return choose_granularity({.bytes = id.size, .hops = kUsualHops, .pulled = true});
}

CachedObject::CachedObject(const ObjectId& of, File content, File record, bool is_whole,
                           std::function<void(CachedObject&, const Error&)> on_damage)
    : id(of),
      layout(layout_of(of)),
      content_(std::move(content)),
      record_(std::move(record)),
      on_damage_(std::move(on_damage)),
      chunks_(layout.chunk_count()),
      whole_(is_whole) {
  // What a short record lacks stays unknown, and so fails its check.
  std::string bytes(chunks_.size() * kRecordBytesPerChunk, '\0');
  std::ignore = record_.read_at(0, bytes);
  for (Decoder in(bytes); Chunk & chunk : chunks_)
    chunk.digest = {in.get_fixed(8), in.get_fixed(8)};
}

CachedObject::Source CachedObject::await(ChunkId chunk, const WaitLimits& wait) const {
  for (;; wait.check()) {
    std::unique_lock lock(mutex_);
    const bool has_come = changed_.wait_for(lock, WaitLimits::kCheckPeriod, [&] {
      return failure_ || whole_ || (chunks_[chunk].offered && chunk + 1 < chunks_.size());
    });
    if (failure_) throw Failure(*failure_);
    if (has_come) return chunks_[chunk].source;
    lock.unlock();
  }
}

std::span<char> CachedObject::read(ChunkId chunk, std::span<char> buffer) {
  const Extent extent = layout.extent(chunk);
  const auto bytes = buffer.first(extent.length);
  std::string fault = "are not what was stored";
  try {
    if (content_.read_at(extent.offset, bytes) && digest_of(bytes) == digest(chunk)) return bytes;
  } catch (const Failure& unreadable) {
    fault = "are unreadable: " + unreadable.error().cause;
  }
  const Error error =
      make_error(ErrorCode::corrupt,
                 fmt::format("the cached file's bytes from {} on {}", extent.offset, fault),
                 "it is fetched again; check the disk if this recurs");
  on_damage_(*this, error);
  throw Failure(error);
}

bool CachedObject::is_whole() const {
  const std::scoped_lock lock(mutex_);
  return whole_;
}

bool CachedObject::has_failed() const {
  const std::scoped_lock lock(mutex_);
  return failure_.has_value();
}

std::uint64_t CachedObject::missing() const {
  const std::scoped_lock lock(mutex_);
  return whole_ || failure_ ? 0 : id.size - offered_bytes_;
}

std::optional<Digest> CachedObject::digest(ChunkId chunk) const {
  const std::scoped_lock lock(mutex_);
  return chunks_[chunk].digest == Digest{} ? std::nullopt : std::optional(chunks_[chunk].digest);
}

void CachedObject::write(ChunkId chunk, std::span<const char> bytes, const Digest& digest) {
  Encoder out;
  out.put_fixed(digest.low, 8);
  out.put_fixed(digest.high, 8);
  content_.write_at(layout.extent(chunk).offset, bytes);
  record_.write_at(std::uint64_t{chunk} * kRecordBytesPerChunk, out.take());
  const std::scoped_lock lock(mutex_);
  chunks_[chunk].digest = digest;
}

void CachedObject::sync() const {
  content_.sync();
  record_.sync();
}

void CachedObject::note_source(ChunkId chunk, Source source) {
  const std::scoped_lock lock(mutex_);
  if (chunks_[chunk].source == Source::unknown) chunks_[chunk].source = source;
}

void CachedObject::offer(const ChunkList& chunks) {
  const std::scoped_lock lock(mutex_);
  for (const ChunkId chunk : chunks) {
    if (!std::exchange(chunks_[chunk].offered, true)) offered_bytes_ += layout.extent(chunk).length;
  }
  changed_.notify_all();
}

void CachedObject::set_whole() {
  const std::scoped_lock lock(mutex_);
  whole_ = true;
  changed_.notify_all();
}

void CachedObject::set_failed(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = error;
  changed_.notify_all();
}

}  // namespace weightcast
