// One chunk's place in memory, and every version of that chunk that is still in use. The memory
// holds one of them. Each of the others is kept as its differences from that one, so a step of
// training costs a few percent of a copy, and can be undone or applied in place.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/pinned.h"

namespace weightcast {

// Room for tensors. Thread-safe.
class Memory : public Interface {
 public:
  // Only what has been filled may be touched.
  [[nodiscard]] virtual std::span<char> bytes() const = 0;
  // Throws Failure if the system has no pages for it.
  virtual void fill(std::uint64_t offset, std::span<const char> bytes) = 0;
};

// Thread-safe. Both calls throw Failure, with the amounts, if there is too little memory.
class Allocator : public Interface {
 public:
  virtual std::shared_ptr<Memory> allocate(std::uint64_t size) = 0;
  // Aligned for any number. Those that are made at about the same time should end so too.
  virtual std::shared_ptr<void> allocate_patch(std::size_t size) = 0;

  std::atomic<std::uint64_t> patch_bytes = 0;  // of all versions that are not in place
};

class Block;

// One version of a block. Its bytes never change. Thread-safe.
class Revision : Pinned {
 public:
  explicit Revision(std::shared_ptr<Block> block) : block_(std::move(block)) {}
  ~Revision();

  [[nodiscard]] const std::shared_ptr<Block>& block() const { return block_; }
  void read(std::size_t offset, std::span<char> out) const;
  // Makes the block's memory hold this version. The block first moves to its place in `memory`, if
  // that is another, and then leaves the old one as it is.
  void put_in_place(const std::shared_ptr<Memory>& memory = nullptr);

 private:
  friend class Block;

  // What turns the block's memory into a version: all its bytes, or else for each byte that
  // differs, 256 times its offset plus the XOR of the two.
  struct Patch {
    std::shared_ptr<const void> memory;
    std::span<const std::uint32_t> changes;
    std::span<const char> whole;

    [[nodiscard]] std::size_t size() const { return changes.size_bytes() + whole.size(); }
  };

  static Patch compare(std::span<const char> from, std::span<const char> to, Allocator& allocator);
  static void apply(const Patch& patch, std::size_t offset, std::span<char> bytes);
  void set_patch(Patch patch);

  std::shared_ptr<Block> block_;
  Patch patch_;  // under the block's mutex
};

// Thread-safe.
class Block : public std::enable_shared_from_this<Block>, Pinned {
 public:
  Block(std::shared_ptr<Allocator> allocator, std::shared_ptr<Memory> memory, std::uint64_t offset,
        std::uint32_t length)
      : allocator_(std::move(allocator)),
        memory_(std::move(memory)),
        offset_(offset),
        length_(length) {}

  // Not while a version is being put in place.
  [[nodiscard]] const std::shared_ptr<Memory>& memory() const { return memory_; }
  // The first goes into the memory. No later one touches that.
  std::shared_ptr<Revision> add(std::span<const char> bytes);

 private:
  friend class Revision;

  [[nodiscard]] std::span<char> bytes() const { return memory_->bytes().subspan(offset_, length_); }

  const std::shared_ptr<Allocator> allocator_;
  std::mutex mutex_;
  std::shared_ptr<Memory> memory_;
  const std::uint64_t offset_;
  const std::uint32_t length_;
  bool filled_ = false;
  std::vector<std::weak_ptr<Revision>> revisions_;
};

}  // namespace weightcast
