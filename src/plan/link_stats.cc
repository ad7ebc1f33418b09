#include "plan/link_stats.h"

#include <algorithm>

namespace weightcast {
namespace {

constexpr double kBusyFraction = 0.7;

}  // namespace

void LinkStats::follow(const Plan& plan) {
  std::map<Edge, History> kept;
  edges_at_.clear();
  for (const auto& [rank, routes] : plan) {
    for (const Route& route : routes) {
      const Edge edge{.from = route.upstream, .to = rank};
      kept[edge] = std::move(histories_[edge]);
      edges_at_.emplace(edge.from, edge);
      edges_at_.emplace(edge.to, edge);
    }
  }
  histories_ = std::move(kept);
}

void LinkStats::record(Rank rank, const Heartbeat& heartbeat) {
  if (heartbeat.fetched > 0 || fetched_.contains(rank)) {
    std::deque<Sample>& samples = fetched_[rank];
    samples.push_front({.span = heartbeat.span, .flow = {.bytes = heartbeat.fetched}});
    if (samples.size() > kLongestWindow) samples.pop_back();
  }
  const auto [first, last] = edges_at_.equal_range(rank);
  for (auto item = first; item != last; ++item) {
    const Edge edge = item->second;
    const bool receives = edge.to == rank;
    const std::vector<Flow>& flows = receives ? heartbeat.in : heartbeat.out;
    const auto flow = std::ranges::find(flows, receives ? edge.from : edge.to, &Flow::peer);
    std::deque<Sample>& samples = receives ? histories_[edge].received : histories_[edge].sent;
    if (flow == flows.end()) {
      samples.clear();
      continue;
    }
    samples.push_front({.span = heartbeat.span, .flow = *flow});
    if (samples.size() > kLongestWindow + 1) samples.pop_back();
  }
}

std::vector<Reading> LinkStats::read(std::size_t heartbeats) const {
  struct Sum {
    double span = 1e-9;
    double bytes = 0;
    double saved = 0;
    double on_disk = 0;
    std::size_t strained = 0;
  };
  const auto sum = [&](const std::deque<Sample>& samples) {
    Sum total;
    for (std::size_t i = 0; i < std::min(heartbeats, samples.size()); ++i) {
      total.span += samples[i].span.count();
      total.bytes += static_cast<double>(samples[i].flow.bytes);
      total.saved += static_cast<double>(samples[i].flow.saved);
      total.on_disk += samples[i].flow.on_disk.count();
      if (samples[i].flow.strained) ++total.strained;
    }
    return total;
  };

  std::vector<Reading> readings;
  std::map<Rank, double> totals;
  for (const auto& [rank, samples] : fetched_) {
    const Sum in = sum(samples);
    totals[rank] = in.bytes / in.span;
  }
  for (const auto& [edge, history] : histories_) {
    const Sum in = sum(history.received);
    totals[edge.to] += in.bytes / in.span;
    // A link's first heartbeat covers the time in which it was being opened.
    if (history.received.size() <= heartbeats) continue;
    const Sum out = sum(history.sent);
    readings.push_back({.edge = edge,
                        .rate = in.bytes / in.span,
                        .pressed = out.strained == heartbeats,
                        .broken = in.strained == heartbeats,
                        .reader_busy = out.on_disk > kBusyFraction * out.span,
                        .writer_busy = in.on_disk > kBusyFraction * in.span,
                        .send_rate = out.bytes / out.span,
                        .disk_rate = (in.bytes + in.saved) / std::max(in.on_disk, 1e-9),
                        .compressed_rate = in.saved > 0 ? (in.bytes + in.saved) / in.span : 0,
                        .age = static_cast<double>(history.received.size()) * kHeartbeatPeriod});
  }
  for (Reading& reading : readings) reading.total = totals[reading.edge.to];
  return readings;
}

}  // namespace weightcast
