#pragma once

#include <condition_variable>
#include <mutex>

#include "base/wait_limits.h"
#include "core/catalog.h"
#include "core/layout.h"
#include "core/object_id.h"
#include "files/file.h"

namespace weightcast {

// By its hash if its origin states one, and otherwise by its place and its validator. `origin` is
// the Origin's identity.
ObjectId identify_object(const std::string& origin, const Pin& pin);
Granularity granularity_of(const ObjectId& id);

// One file of the cache while it is in use, whole or arriving. It has a record with the digest of
// each chunk, against which every read is checked. Thread-safe. Its calls block, and throw Failure.
class CachedObject : Pinned {
 public:
  static constexpr std::size_t kRecordBytesPerChunk = 16;
  enum class Source : std::uint8_t { unknown, disk, origin, peer };

  // `on_damage` is called when a chunk proves wrong, before the read fails.
  CachedObject(const ObjectId& of, File content, File record, bool is_whole,
               std::function<void(CachedObject&, const Error&)> on_damage);

  // For reading.

  // Until a chunk may be given to a caller. The last one is held back until the whole is checked,
  // so nobody ever has all of a wrong file.
  Source await(ChunkId chunk, const WaitLimits& wait) const;
  // Of one that has been written. Returns the part of `buffer` that it has filled.
  std::span<char> read(ChunkId chunk, std::span<char> buffer);
  // Unchecked.
  [[nodiscard]] const File& content() const { return content_; }
  [[nodiscard]] bool is_whole() const;
  [[nodiscard]] bool has_failed() const;
  // The bytes that are still to come.
  [[nodiscard]] std::uint64_t missing() const;

  // For filling.

  // From an earlier try too, whose bytes may not have reached the disk.
  [[nodiscard]] std::optional<Digest> digest(ChunkId chunk) const;
  void write(ChunkId chunk, std::span<const char> bytes, const Digest& digest);
  void sync() const;
  // These do not block. The first source that is noted counts.
  void note_source(ChunkId chunk, Source source);
  void offer(const ChunkList& chunks);
  void set_whole();
  // Every read fails from now on.
  void set_failed(const Error& error);

  const ObjectId id;
  const Layout layout;  // of one file

 private:
  struct Chunk {
    Digest digest;  // all zeros if it is not known
    Source source = Source::unknown;
    bool offered = false;
  };

  const File content_;
  const File record_;
  const std::function<void(CachedObject&, const Error&)> on_damage_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::vector<Chunk> chunks_;
  std::uint64_t offered_bytes_ = 0;
  bool whole_;
  std::optional<Error> failure_;
};

}  // namespace weightcast
