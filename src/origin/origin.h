// The interface between a pull and whatever holds its files outside the group.
//
// Every call blocks, and ends by its WaitLimits. It throws RetryableError where trying again may
// help, and otherwise a plain Failure: `source`, `auth`, or `source_changed` if a pinned version is
// gone. No error ever holds a credential.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/digest.h"
#include "base/wait_limits.h"
#include "core/batch.h"
#include "core/catalog.h"
#include "core/filter.h"
#include "origin/retry.h"
#include "store/base_index.h"
#include "wire/cache_messages.h"
#include "wire/pull_messages.h"

namespace weightcast {

struct Selection {
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::function<void(std::string)> warn;
  // For a folder or an agent, in place of the patterns: those of these paths that lead to files.
  std::vector<std::string> only;

  [[nodiscard]] Filter filter() const { return {include, exclude}; }
};

// Its bytes are borrowed.
struct ReadChunk {
  std::span<const char> bytes;       // empty if only digests were asked for
  Digest digest;                     // taken where it was first read
  std::span<const char> compressed;  // how it travelled, if not plain
  std::span<const char> delta;       // in place of `bytes`, and not yet checked

  [[nodiscard]] ByteCount traffic() const {
    return {bytes.size(), (compressed.empty() ? bytes : compressed).size()};
  }
};

// Gets each chunk in turn.
using TakeChunk = std::function<void(const ReadChunk&)>;

// One connection's worth of reading. One thread at a time may use it.
class OriginReader : public Interface {
 public:
  // Never gives a byte of another version than the pinned one. Part::digest is only for an origin
  // that gives digests. After a failure it can be used again.
  virtual void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
                    const WaitLimits& wait) = 0;
  // Before the first read. Part::delta is only for an origin that gives digests, after this.
  virtual void allow_deltas(const msg::DeltaRequest& /*request*/) {}
  // Of an agent's cache: for what it has read since the last call.
  virtual std::optional<msg::CacheReceipt> take_receipt() { return std::nullopt; }
};

// Thread-safe. Making one, or a reader, does not block.
class Origin : public std::enable_shared_from_this<Origin>, public Interface {
 public:
  explicit Origin(std::string name) : name_(std::move(name)) {}

  // As the user wrote it, without secrets.
  [[nodiscard]] const std::string& name() const { return name_; }
  // Equal wherever an equal Pin means equal bytes.
  [[nodiscard]] virtual std::string identity() const { return name_; }
  // Whether it gives digests without the bytes having to travel.
  [[nodiscard]] virtual bool gives_digests() const { return false; }
  // How many readers of one member are of use, where nobody else reads.
  [[nodiscard]] virtual std::size_t usual_streams() const = 0;
  // Whether it may limit each connection, so that still more are worth a try.
  [[nodiscard]] virtual bool may_ration() const { return false; }
  // Where it lies on this machine's file systems, so that a destination leaves it alone.
  [[nodiscard]] virtual std::optional<FileIdentity> place() const { return std::nullopt; }

  // For an agent: the version of this origin that a caller has too. Null if there is none.
  virtual std::shared_ptr<BaseIndex> find_base(const BaseSample& /*sample*/,
                                               const WaitLimits& /*wait*/) {
    return nullptr;
  }

  // A catalog of one replica. It tries again by itself, as long as its timeout lasts.
  virtual Catalog list(const Selection& selection, const WaitLimits& wait) = 0;
  virtual std::unique_ptr<OriginReader> open() = 0;

 private:
  std::string name_;
};

using Origins = std::vector<std::shared_ptr<Origin>>;

// Cuts a stream of bytes into the chunks of a stretch.
class Cutter {
 public:
  // Both must outlive this. The first `skip` bytes are dropped.
  Cutter(const Stretch& stretch, const TakeChunk& take, std::uint64_t skip = 0)
      : stretch_(stretch), take_(take), skip_(skip) {}

  // Bytes past the stretch's end are dropped too.
  void add(std::span<const char> bytes);
  [[nodiscard]] bool done() const { return next_ == stretch_.lengths.size(); }

 private:
  const Stretch& stretch_;
  const TakeChunk& take_;
  std::uint64_t skip_;
  std::size_t next_ = 0;
  std::vector<char> pending_;
};

[[noreturn]] void fail_replaced(std::string path);

}  // namespace weightcast
