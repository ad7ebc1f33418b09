#include "core/catalog.h"

#include <algorithm>
#include <numeric>

namespace weightcast {

std::uint64_t Stretch::bytes() const {
  return std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{0});
}

void Catalog::append(Entry entry, Pin pin, StatedHash hash) {
  manifest.append(std::move(entry));
  replicas.resize(1);
  replicas.front().pins.push_back(std::move(pin));
  hashes.push_back(std::move(hash));
}

bool Catalog::indivisible() const {
  return std::ranges::any_of(replicas, [](const Replica& replica) {
    return std::ranges::count(replica.pins, Pin::Access::stream, &Pin::access) > 0;
  });
}

}  // namespace weightcast
