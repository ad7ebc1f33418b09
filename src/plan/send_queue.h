#pragma once

#include <array>
#include <deque>
#include <map>

#include "core/batch.h"
#include "core/layout.h"

namespace weightcast {

// Chunks for one link to send.
struct Shipment {
  Part part = Part::bytes;
  ChunkList chunks;
  // If given, one for each chunk, and the highest of all that wait goes first.
  std::vector<std::uint32_t> priorities;
};

// What waits to be sent on one link. Deltas go before bytes, since members further on may be
// waiting for them.
class SendQueue {
 public:
  void push(const Shipment& shipment);
  // As many as fit one batch.
  Shipment pop(const Layout& layout, std::size_t most_chunks);
  [[nodiscard]] bool empty() const { return whole_.empty() && deltas_.empty(); }

 private:
  struct Waiting {
    std::deque<ChunkId> in_order;
    std::multimap<std::uint32_t, ChunkId> by_priority;

    [[nodiscard]] bool empty() const { return in_order.empty() && by_priority.empty(); }
  };

  Waiting whole_;
  Waiting deltas_;
};

}  // namespace weightcast
