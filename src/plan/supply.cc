#include "plan/supply.h"

#include <algorithm>

namespace weightcast {

ChunkList Holdings::add(const ChunkList& chunks) {
  ChunkList added;
  for (const ChunkId chunk : chunks) {
    if (contains(chunk)) continue;
    arrival_[chunk] = ++count_;
    added.push_back(chunk);
  }
  return added;
}

ChunkList Demand::ask(const ChunkList& wanted, const Holdings& holdings) {
  ChunkList ready;
  for (const ChunkId chunk : wanted) {
    if (holdings.contains(chunk)) {
      ready.push_back(chunk);
    } else {
      waiting_.insert(chunk);
    }
  }
  std::ranges::sort(ready, {}, [&](ChunkId chunk) { return holdings.arrival(chunk); });
  return ready;
}

ChunkList Demand::offer(const ChunkList& arrived) {
  ChunkList ready;
  for (const ChunkId chunk : arrived) {
    if (waiting_.erase(chunk)) ready.push_back(chunk);
  }
  return ready;
}

}  // namespace weightcast
