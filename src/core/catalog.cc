#include "core/catalog.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/fail.h"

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

std::string dropped_line(const std::string& source, const Error& error) {
  const bool says_more = !error.path.empty() && error.path != source;
  return fmt::format("dropped {}: {}{}{}", source, says_more ? error.path : "",
                     says_more ? ": " : "", error.cause);
}

Error divergence_error() {
  return make_error(ErrorCode::source_changed,
                    "the source gave this member other bytes than it gave another",
                    "check that all members reach the same source, then run again");
}

}  // namespace weightcast
