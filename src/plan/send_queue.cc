#include "plan/send_queue.h"

#include <algorithm>

namespace weightcast {

void SendQueue::push(const Shipment& shipment) {
  Waiting& waiting = shipment.part == Part::delta ? deltas_ : whole_;
  for (std::size_t i = 0; i < shipment.chunks.size(); ++i) {
    if (shipment.priorities.empty()) {
      waiting.in_order.push_back(shipment.chunks[i]);
    } else {
      waiting.by_priority.emplace(shipment.priorities[i], shipment.chunks[i]);
    }
  }
}

Shipment SendQueue::pop(const Layout& layout, std::size_t most_chunks) {
  Shipment batch{.part = deltas_.empty() ? Part::bytes : Part::delta};
  auto& [in_order, by_priority] = deltas_.empty() ? whole_ : deltas_;
  std::uint64_t bytes = 0;
  const auto take = [&](ChunkId chunk) {
    bytes += layout.extent(chunk).length;
    if (bytes > layout.granularity().batch_bytes || batch.chunks.size() == most_chunks)
      return false;
    batch.chunks.push_back(chunk);
    return true;
  };
  while (!by_priority.empty() && take(by_priority.rbegin()->second))
    by_priority.erase(std::prev(by_priority.end()));
  // So that they are read and written as one range.
  std::ranges::reverse(batch.chunks);
  while (!in_order.empty() && take(in_order.front())) in_order.pop_front();
  return batch;
}

}  // namespace weightcast
