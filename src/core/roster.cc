#include "core/roster.h"

#include <fmt/core.h>

namespace weightcast {

std::string describe(const Roster& roster, Rank rank) {
  if (rank >= roster.size() || roster[rank].host.empty()) return fmt::format("rank {}", rank);
  return fmt::format("{} (rank {})", roster[rank].host, rank);
}

}  // namespace weightcast
