#pragma once

#include <sys/mman.h>

#include <new>
#include <span>

#include "base/pinned.h"

namespace weightcast {

// Whole pages for a card or a disk to read or write. A forked child does not get them: on older
// kernels, copying on write would move a page from under the device. Huge pages are cheaper to pin,
// and make fewer requests.
class DmaMemory : Pinned {
 public:
  explicit DmaMemory(std::size_t size)
      : start_(::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        size_(size) {
    if (start_ == MAP_FAILED) throw std::bad_alloc();
    ::madvise(start_, size, MADV_DONTFORK);
    ::madvise(start_, size, MADV_HUGEPAGE);
  }
  ~DmaMemory() { ::munmap(start_, size_); }

  [[nodiscard]] std::span<char> bytes() const { return {static_cast<char*>(start_), size_}; }

 private:
  void* start_;
  std::size_t size_;
};

}  // namespace weightcast
