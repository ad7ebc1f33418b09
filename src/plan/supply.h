// The upstream's side of "say what you want once". There is a pair of these for each Part.
#pragma once

#include <cstdint>
#include <vector>

#include "core/index_set.h"
#include "core/layout.h"

namespace weightcast {

// What a member can give, and the order in which it came by each.
class Holdings {
 public:
  explicit Holdings(std::size_t chunks) : arrival_(chunks) {}

  // Returns those that are new.
  ChunkList add(const ChunkList& chunks);
  [[nodiscard]] bool contains(ChunkId chunk) const { return arrival_[chunk] != 0; }
  [[nodiscard]] std::uint32_t arrival(ChunkId chunk) const { return arrival_[chunk]; }

 private:
  std::vector<std::uint32_t> arrival_;  // counted from 1; 0 if not held
  std::uint32_t count_ = 0;
};

// What one receiver has asked for and not yet been given. Both calls return what to send now.
// Sending in the order of arrival is what keeps every link of a ring busy.
class Demand {
 public:
  explicit Demand(std::size_t chunks) : waiting_(chunks) {}

  ChunkList ask(const ChunkList& wanted, const Holdings& holdings);
  ChunkList offer(const ChunkList& arrived);
  void withdraw(const ChunkList& chunks) { offer(chunks); }

 private:
  IndexSet waiting_;
};

}  // namespace weightcast
