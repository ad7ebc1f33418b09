#include "agent/metrics.h"

#include "weightcast/text.h"

namespace weightcast {
namespace {

struct MetricsPage {
  // Each sample has its labels, and its value.
  void add(std::string_view name, std::string_view help,
           std::initializer_list<std::pair<std::string, std::uint64_t>> samples) {
    text += fmt::format("# HELP weightcast_agent_{0} {1}\n# TYPE weightcast_agent_{0} {2}\n", name,
                        help, name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : samples)
      text += fmt::format("weightcast_agent_{}{} {}\n", name, labels, value);
  }

  std::string text;
};

void add_serving_metrics(MetricsPage& page, const AgentCounts& counts) {
  const std::string own = R"({protocol="weightcast"})";
  const std::string http = R"({protocol="http"})";
  page.add("info", "The release that is running.",
           {{fmt::format(R"({{version="{}"}})", version()), 1}});
  page.add("connections", "Connections that are being served.", {{"", counts.connections}});
  page.add("requests_total", "Requests for files.",
           {{own, counts.own.listings + counts.own.reads}, {http, counts.http_requests}});
  page.add("refused_requests_total", "Requests for files that got an error.",
           {{own, counts.own.refusals}, {http, counts.http_refusals}});
  page.add("sent_bytes_total", "File content sent.",
           {{own, counts.own.sent.total().plain}, {http, counts.http_bytes}});
  page.add("sent_wire_bytes_total", "File content sent, as it travelled.",
           {{own, counts.own.sent.total().wire}, {http, counts.http_bytes}});
  page.add("refused_connections_total",
           "Connections with a wrong token or version, or past the limit.",
           {{"", counts.turned_away}});
}

void add_cache_metrics(MetricsPage& page, const ClusterCache::Counts& counts) {
  const std::string origin = R"({from="origin"})";
  const std::string peers = R"({from="peers"})";
  page.add("cache_served_bytes_total", "File content given to callers, by where it came from.",
           {{origin, counts.served.origin},
            {peers, counts.served.peers},
            {R"({from="cache"})", counts.served.cache}});
  page.add("cache_fetched_bytes_total", "File content taken into the cache.",
           {{origin, counts.swarm.fetched}, {peers, counts.swarm.received + counts.swarm.reused}});
  page.add("cache_peer_wire_bytes_total",
           "File content between this agent and its peers, as it travelled.",
           {{R"({direction="received"})", counts.swarm.wire_received},
            {R"({direction="sent"})", counts.swarm.wire_sent}});
  page.add("cache_hits_total", "Files that were held when a caller asked for them.",
           {{"", counts.hits}});
  page.add("cache_misses_total", "Files that were not.", {{"", counts.misses}});
  page.add("cache_evictions_total", "Files that were removed to make room.",
           {{"", counts.disk.evictions}});
  page.add("cache_damaged_total", "Files that were removed because their bytes were wrong.",
           {{"", counts.disk.damaged}});
  page.add("cache_held_bytes", "What the cache takes of its disk.", {{"", counts.disk.bytes}});
  page.add("cache_held_files", "Files in the cache, whole or not.", {{"", counts.disk.objects}});
  page.add("cache_capacity_bytes", "What it may take.", {{"", counts.capacity}});
  page.add("cache_agents", "Agents that work together, with this one. 0 while it looks for them.",
           {{"", counts.agents}});
  page.add("cache_tracker", "1 if this agent is their tracker.", {{"", counts.is_tracker ? 1 : 0}});
}

}  // namespace

std::string metrics_of(const AgentService& service, const WaitLimits& wait) {
  MetricsPage page;
  add_serving_metrics(page, service.counts);
  if (service.cache) add_cache_metrics(page, service.cache->counts(wait));
  return page.text;
}

}  // namespace weightcast
