// The memory that live weights lie in.
#pragma once

#include "base/fd.h"
#include "live/block.h"
#include "wire/live_messages.h"

namespace weightcast {

// Pages of this process alone, which is all that a publisher needs.
class PrivateAllocator : public Allocator {
 public:
  std::shared_ptr<Memory> allocate(std::uint64_t size) override;
  std::shared_ptr<void> allocate_patch(std::size_t size) override;
  // Throws as those do, unless so much more can be taken.
  void require(std::uint64_t size);

 private:
  // The system is asked only now and then, since that takes longer than a small allocation.
  std::atomic<std::int64_t> granted_ = 0;
  // Patches are cut from slabs, each of which goes back to the system with its last patch. The heap
  // would keep what each thread has once had.
  std::mutex cutting_;
  std::weak_ptr<Memory> slab_;
  std::size_t slab_used_ = 0;
};

// It gives SharedMemory.
class SharedAllocator final : public PrivateAllocator {
 public:
  std::shared_ptr<Memory> allocate(std::uint64_t size) override;
};

// Owns what mmap() has given.
class Mapping : Pinned {
 public:
  // As mmap(), readable and writable. Throws Failure.
  Mapping(std::uint64_t size, int flags, int file = -1);
  ~Mapping();

  const std::span<char> bytes;
};

// A file that has no name, and so is gone with the last process that has it. It takes no room in
// /dev/shm. Its first page says which version it holds. A process that reads it holds a shared
// flock(), and it is changed only under an exclusive one. So no process that dies or freezes can
// make another see a change.
class SharedMemory final : public Memory {
 public:
  explicit SharedMemory(std::uint64_t size);

  [[nodiscard]] std::span<char> bytes() const override;
  void fill(std::uint64_t offset, std::span<const char> bytes) override;

  // One thread at a time may call the rest.
  [[nodiscard]] VersionId version() const;
  // False if it is being read. Otherwise it holds no version until end_change().
  [[nodiscard]] bool try_begin_change();
  void end_change(VersionId version);
  // For a MemoryLease. The lock travels with the descriptor.
  [[nodiscard]] Fd share() const;

 private:
  Fd file_;
  Mapping mapping_;
};

// A reader's view of a SharedMemory. What the reader writes to it, no other sees. The lock lasts
// until release(), or for as long as this lives.
class MemoryLease : Pinned {
 public:
  MemoryLease(Fd shared, std::uint64_t size, VersionId version);

  [[nodiscard]] std::span<const char> bytes() const;
  void release() const;
  // False if the memory has been changed since, or is being changed.
  [[nodiscard]] bool reacquire() const;

 private:
  Fd file_;
  Mapping mapping_;
  VersionId version_;
};

}  // namespace weightcast
