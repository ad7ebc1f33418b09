#include "pull/pull_config.h"

#include <fmt/core.h>

#include "base/fail.h"
#include "core/limits.h"

namespace weightcast {

std::shared_ptr<const PullConfig> PullConfig::of(const Transfer& transfer,
                                                 const GroupOptions& options,
                                                 const Membership& membership) {
  if (transfer.replicas.size() >= limits::kSources) {
    fail(ErrorCode::limit,
         fmt::format("{} sources are past the limit of {}", transfer.replicas.size() + 1,
                     limits::kSources),
         "give fewer");
  }
  const AgentAccess agents(options, transfer.options);
  const auto config = std::make_shared<PullConfig>();
  config->transports = agents.transports;
  OriginOptions given{.hub = {.alone = membership.size == 1},
                      .request_payer = transfer.options.request_payer};
  if (transfer.options.hf_cache) given.hub.cache = transfer.destination;
  config->origins.push_back(make_origin(transfer.source, agents, given));
  for (const std::string& source : transfer.replicas)
    config->origins.push_back(make_origin(source, agents, given));
  // The variable may be set for a whole node, so it is passed over where it cannot apply.
  const bool is_cacheable = transfer.replicas.empty() && is_web_source(transfer.source);
  if (!is_cacheable && !transfer.options.via.empty()) {
    fail(ErrorCode::usage, "--via takes one source, at hf://, s3://, http:// or https://",
         "give one such source, or leave --via out");
  }
  if (const std::string via = find_via(transfer.options.via); is_cacheable && !via.empty()) {
    config->origins.front() = config->via = std::make_shared<ViaOrigin>(
        transfer.source, config->origins.front(), via, agents, transfer.options);
  }
  for (const auto& origin : config->origins) config->terms.push_back(anchored(origin->name()));
  if (transfer.options.hf_cache) config->cache_of = hub_address_of(transfer.source);
  config->needs_last_source = transfer.options.delete_extra && !transfer.replicas.empty() &&
                              !is_url(transfer.replicas.back());
  return config;
}

std::vector<Cut> PullConfig::cuts() const {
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
