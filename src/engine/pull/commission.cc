#include "engine/pull/commission.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "core/limits.h"

namespace weightcast {

std::shared_ptr<const Commission> Commission::of(const Transfer& transfer,
                                                 const GroupOptions& options) {
  if (transfer.replicas.size() >= limits::kSources) {
    fail(ErrorCode::limit,
         fmt::format("{} sources are past the limit of {}", transfer.replicas.size() + 1,
                     limits::kSources),
         "give fewer");
  }
  const AgentAccess agents(options, transfer.options);
  const auto commission = std::make_shared<Commission>();
  commission->transports = agents.transports;
  commission->origins.push_back(make_origin(transfer.source, agents));
  for (const std::string& source : transfer.replicas)
    commission->origins.push_back(make_origin(source, agents));
  for (const auto& origin : commission->origins)
    commission->terms.push_back(anchored(origin->name()));
  if (transfer.options.hf_cache) commission->cache_of = hub_address_of(transfer.source);
  return commission;
}

std::vector<Cut> Commission::cuts() const {
  std::vector<Cut> found;
  for (const auto& of_replica : ranges.value_or(std::vector<std::vector<ByteRange>>())) {
    for (const ByteRange& range : of_replica) {
      if (range.start > 0) found.push_back({range.entry, range.start});
      if (range.end < catalog->manifest[range.entry].size)
        found.push_back({range.entry, range.end});
    }
  }
  return found;
}

}  // namespace weightcast
