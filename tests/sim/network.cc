#include "network.h"

#include <algorithm>
#include <utility>

namespace weightcast::sim {

Network::Network(std::size_t hosts, std::size_t owners, double bytes, double buffer_bytes)
    : lanes_(2 * owners),
      lane_bytes_(bytes / static_cast<double>(lanes_)),
      buffer_bytes_(buffer_bytes),
      held_(hosts * lanes_),
      inbound_(hosts),
      links_(hosts) {
  for (Lane lane = 0; lane < lanes_; ++lane) held_[index(lane / 2, lane)] = lane_bytes_;
}

void Network::set_routes(Rank host, const std::vector<Route>& routes) {
  std::vector<Link> links;
  for (const Route& route : routes) {
    const auto open = std::ranges::find(inbound_[host], route, &Link::route);
    Link& link = links.emplace_back(open == inbound_[host].end() ? Link{route, host} : *open);
    link.lanes = route.lanes;
    for (Lane lane = 0; lane < lanes_ && route.lanes.empty(); ++lane) {
      const auto names_it = [&](const Route& other) {
        return std::ranges::count(other.lanes, lane) > 0;
      };
      if (std::ranges::none_of(routes, names_it)) link.lanes.push_back(lane);
    }
  }
  inbound_[host] = std::move(links);
}

void Network::step(const std::vector<Limits>& limits, Seconds span) {
  const std::vector<double> before = held_;
  std::vector<Link*> links;
  for (auto& flows : links_) flows.clear();
  for (auto& inbound : inbound_) {
    for (Link& link : inbound) {
      if (link.opening > 0) {
        --link.opening;
        continue;
      }
      link.granted = link.backlog = 0;
      for (const Lane lane : link.lanes) {
        link.backlog +=
            std::max(0.0, before[index(link.route.upstream, lane)] - before[index(link.to, lane)]);
      }
      links.push_back(&link);
    }
  }
  share(links, limits);
  for (Link* link : links) {
    deliver(*link, before);
    // All of a host's links wait for its one disk.
    for (Link& each : inbound_[link->to]) {
      if (limits[link->to].disk_bound) each.on_disk += span * link->granted / limits[link->to].down;
    }
    links_[link->route.upstream].push_back(
        {.peer = link->to, .strained = link->backlog - link->granted > buffer_bytes_});
  }
}

// Max-min fairness, by a few rounds of giving every hungry link an equal part of what is left.
void Network::share(const std::vector<Link*>& links, std::vector<Limits> left) {
  for (int round = 0; round < 4; ++round) {
    const auto is_hungry = [&](const Link* link) {
      return link->granted < link->backlog && left[link->route.upstream].up > 1 &&
             left[link->to].down > 1;
    };
    std::vector<Link*> hungry;
    std::ranges::copy_if(links, std::back_inserter(hungry), is_hungry);
    std::vector<Limits> count(left.size());
    for (const Link* link : hungry) {
      ++count[link->route.upstream].up;
      ++count[link->to].down;
    }
    const std::vector<Limits> offered = left;
    for (Link* link : hungry) {
      const Rank from = link->route.upstream;
      const double more =
          std::min({link->backlog - link->granted, offered[from].up / count[from].up,
                    offered[link->to].down / count[link->to].down});
      link->granted += more;
      left[from].up -= more;
      left[link->to].down -= more;
    }
  }
}

// The owners of whom the upstream holds most came to it first, so they go first.
void Network::deliver(Link& link, const std::vector<double>& before) {
  const Rank from = link.route.upstream;
  const auto gap = [&](Lane lane) {
    return std::max(0.0, before[index(from, lane)] - held_[index(link.to, lane)]);
  };
  const auto of_owner = [&](Lane lane) {
    return before[index(from, lane)] + before[index(from, lane ^ 1U)];
  };
  std::ranges::stable_sort(link.lanes, std::greater<>(), of_owner);
  double budget = link.granted;
  link.received += budget;
  for (std::size_t i = 0; i < link.lanes.size() && budget > 0;) {
    const std::size_t end =
        i + 1 < link.lanes.size() && link.lanes[i + 1] == (link.lanes[i] ^ 1U) ? i + 2 : i + 1;
    double wanted = 0;
    for (std::size_t j = i; j < end; ++j) wanted += gap(link.lanes[j]);
    const double part = wanted <= budget + 1 ? 1 : budget / wanted;
    for (; i < end; ++i) held_[index(link.to, link.lanes[i])] += part * gap(link.lanes[i]);
    budget -= wanted;
  }
}

bool Network::has_everything(Rank host) const {
  for (Lane lane = 0; lane < lanes_; ++lane) {
    if (held_[index(host, lane)] < lane_bytes_ - 1) return false;
  }
  return true;
}

Heartbeat Network::take_heartbeat(Rank host, Seconds span) {
  Heartbeat heartbeat{.span = span,
                      .out = links_[host],
                      .starving = !has_everything(host),
                      .assembled = has_everything(host)};
  for (Link& link : inbound_[host]) {
    if (link.received >= 1) heartbeat.starving = false;
    heartbeat.in.push_back({.peer = link.route.upstream,
                            .bytes = static_cast<std::uint64_t>(std::exchange(link.received, 0)),
                            .on_disk = std::exchange(link.on_disk, {})});
  }
  return heartbeat;
}

}  // namespace weightcast::sim
