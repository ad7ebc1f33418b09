// The interface between a transfer and where one member keeps its bytes. files/file_store.h and
// store/memory_store.h implement it, and tests/unit/store_conformance_test.cc holds both to it.
//
// Every call blocks, is made on a worker, and throws Failure.
#pragma once

#include <functional>
#include <memory>

#include "base/io_watchdog.h"
#include "base/pinned.h"
#include "codec/compressor.h"
#include "store/delta.h"
#include "store/encoding.h"
#include "wire/messages.h"

namespace weightcast {

using Warn = std::function<void(std::string)>;

// What one thread keeps from one chunk to the next.
class Cursor {
 public:
  // Its content lasts until the next call.
  std::span<char> buffer(std::size_t size) {
    if (scratch_.size() < size) scratch_.resize(size);
    return std::span(scratch_).first(size);
  }

  codec::Compressor compressor;
  DeltaCursor deltas;

  // Whatever the store wants to keep, such as open files. Always of the same type.
  template <class State>
  State& state() {
    if (!state_) state_ = std::make_shared<State>();
    return *static_cast<State*>(state_.get());
  }

 private:
  std::vector<char> scratch_;
  std::shared_ptr<void> state_;
};

// A member's own files, which are only ever read. Thread-safe. Entries are counted in its listing.
class ChunkSource : public Interface {
 public:
  [[nodiscard]] virtual const Manifest& listing() const = 0;
  virtual Content read(const Extent& extent, std::span<char> buffer, Cursor& cursor) const = 0;
  // Throws Failure (source_changed) unless all that has been read is of the version that was
  // listed.
  virtual void seal(IoWatchdog& watchdog) = 0;
  [[noreturn]] virtual void fail_changed(EntryId listed) const = 0;
};

// Builds a manifest's files where nobody sees them, and then publishes them. It verifies nothing on
// the way in: ChunkStore::accept() does. Thread-safe, given a Cursor for each thread.
class ChunkSink : public Interface {
 public:
  // Whether the entry is the member's own file and already where it belongs.
  [[nodiscard]] virtual bool has_in_place(EntryId entry) const = 0;

  // Bytes that are here already and may be this chunk, best first. One may be unreadable.
  [[nodiscard]] virtual std::size_t candidates(ChunkId chunk) const = 0;
  // Whether it has none but in the base.
  [[nodiscard]] virtual bool has_only_base(ChunkId chunk) const = 0;
  virtual std::optional<Content> read_candidate(ChunkId chunk, std::size_t candidate,
                                                std::span<char> buffer, Cursor& cursor) const = 0;
  // Files that have the entry's name and size. `read` is false if that fails.
  struct WholeCandidate {
    std::int64_t mtime_ns = 0;
    std::function<bool(std::uint64_t offset, std::span<char>)> read;
  };
  [[nodiscard]] virtual std::vector<WholeCandidate> whole_candidates(EntryId /*entry*/) const {
    return {};
  }

  // Empty `bytes` stand for a hole. If they are those of a `candidate`, they may need no copying.
  // False if the chunk was held already.
  virtual bool write(ChunkId chunk, std::span<const char> bytes,
                     std::optional<std::size_t> candidate, Cursor& cursor) = 0;
  // A chunk that is held, before, during or after publishing.
  virtual Content read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const = 0;
  // The copy that this sink has made, if there is one and it is sure to be right.
  virtual std::optional<Content> read_copy(ChunkId chunk, std::span<char> buffer,
                                           Cursor& cursor) const = 0;
  // An open file that only we can reach, with the chunk at its offset. It is the cursor's.
  virtual std::optional<int> private_file(ChunkId /*chunk*/, Cursor& /*cursor*/) const {
    return std::nullopt;
  }

  // Keeps a delta for other members, until the sink is destroyed. False if there is no room.
  virtual bool spool(ChunkId chunk, std::span<const char> delta) = 0;
  // Of one that it has kept. Returns the part of `buffer` that it has filled.
  virtual std::span<char> read_spooled(ChunkId chunk, std::span<char> buffer) const = 0;

  // For each file and link that is not in place, once all its chunks are held.
  virtual void finish(EntryId entry, Cursor& cursor, IoWatchdog& watchdog) = 0;
  // After that, and every source's seal. The list of changes is cut short at about
  // `most_change_bytes` of paths. A dry run only reports.
  virtual msg::Published publish(std::size_t most_change_bytes, IoWatchdog& watchdog) = 0;
};

class DigestTable;

class SinkFactory : public Interface {
 public:
  struct Orders {
    msg::Start start;
    msg::Preamble preamble;
    FileIdentitySet reached;
    bool has_modes = true;  // otherwise the member's umask decides
    IndexSet own;           // entries that the member serves from its source
  };
  // For a writer. `layout` and `digests` must outlive the result.
  virtual std::unique_ptr<ChunkSink> open_sink(const Orders& orders, const Layout& layout,
                                               const DigestTable& digests,
                                               IoWatchdog& watchdog) = 0;
};

// One member's source and destination for one transfer. The calls come one at a time, in this
// order, and any may be left out.
class Store : public SinkFactory {
 public:
  // Fills in what a Begin says of the paths. The source is looked at only if the member `offers`.
  virtual void describe(msg::Begin& begin, bool offers) = 0;
  // After that, and it does not block. Null if the member has none.
  [[nodiscard]] virtual std::shared_ptr<const Base> base() const = 0;

  struct Listing {
    std::shared_ptr<ChunkSource> source;
    std::vector<FileIdentity> reached;
    FileIdentity home;
  };
  virtual Listing list(IoWatchdog& watchdog, const Warn& warn) = 0;

  // Leaves a mark in the destination, which look() finds on every member that shares it.
  virtual msg::Marked mark(const msg::Mark& order, std::uint64_t job, IoWatchdog& watchdog,
                           const Warn& warn) = 0;
  virtual msg::Looked look() = 0;

  // A writer now calls open_sink().

  // For a member that shares its destination: waits until its writer's files are visible here.
  virtual void confirm(const msg::Confirm& confirm, IoWatchdog& watchdog) = 0;
  // After publishing or confirming. Returns what it could not tidy up.
  virtual std::optional<Error> commit(IoWatchdog& watchdog) = 0;

  // Removes the mark, if there is one, and unless `keep`, whatever is staged.
  virtual void close(bool keep, IoWatchdog& watchdog) = 0;
  // Once all members have closed, if nothing was published: undoes the rest of mark().
  virtual void undo_mark() = 0;
  // Or if it was: removes the earlier versions that are no longer to be kept. It only warns.
  virtual void retire_versions(IoWatchdog& /*watchdog*/, const Warn& /*warn*/) {}
};

// For a transfer that is not between files. It is called each time that the member starts on it.
using OpenStore = std::function<std::shared_ptr<Store>(Rank)>;

}  // namespace weightcast
