// Sets of chunks or of entries: a bitmap in memory, and runs on the wire.
#pragma once

#include <cstdint>
#include <vector>

namespace weightcast {

struct Run {
  std::uint32_t first = 0;
  std::uint32_t count = 0;

  bool operator==(const Run&) const = default;
};
using Runs = std::vector<Run>;

void append_run(std::vector<std::uint32_t>& indexes, Run run);
// Keeps the order of `indexes`.
Runs to_runs(const std::vector<std::uint32_t>& indexes);
// Throws Failure (protocol) if an index, or their number, exceeds a universe of `bound`.
std::vector<std::uint32_t> from_runs(const Runs& runs, std::size_t bound);

// Both are sorted, and so is the result.
Runs unite(const Runs& some, const Runs& others);

// Cuts a list into pieces that each fit a message.
template <class T>
std::vector<std::vector<T>> in_pages(const std::vector<T>& items, std::size_t page_size) {
  std::vector<std::vector<T>> pages;
  for (const T& item : items) {
    if (pages.empty() || pages.back().size() == page_size) pages.emplace_back();
    pages.back().push_back(item);
  }
  return pages;
}

class IndexSet {
 public:
  IndexSet() = default;
  explicit IndexSet(std::size_t bound) : bits_(bound) {}
  // Throws as from_runs() does.
  IndexSet(const Runs& runs, std::size_t bound) : bits_(bound) {
    for (const std::uint32_t index : from_runs(runs, bound)) insert(index);
  }

  [[nodiscard]] bool contains(std::uint32_t index) const { return bits_[index]; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  // Both return whether the set changed.
  bool insert(std::uint32_t index) {
    if (contains(index)) return false;
    bits_[index] = true;
    ++size_;
    return true;
  }
  bool erase(std::uint32_t index) {
    if (!contains(index)) return false;
    bits_[index] = false;
    --size_;
    return true;
  }

 private:
  std::vector<bool> bits_;
  std::size_t size_ = 0;
};

}  // namespace weightcast
