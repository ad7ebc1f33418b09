#include "engine/pubsub/publisher_status.h"

#include <nlohmann/json.hpp>

#include "weightcast/text.h"

namespace weightcast {
namespace {

std::string version_text(std::optional<std::int64_t> version) {
  return version ? std::to_string(*version) : "none";
}

std::string remark_on(const SubscriberStatus& subscriber) {
  if (subscriber.error) return subscriber.error->message();
  return subscriber.silent ? "does not answer" : "";
}

}  // namespace

PublisherStatus status_of(const LiveNodes& nodes, const LiveMember& own) {
  PublisherStatus status{.wire_bytes_sent = own.counters().wire_sent};
  if (const VersionPtr& newest = own.newest()) {
    status.version = newest->info.number;
    status.bytes = newest->table->layout.manifest().bytes();
  }
  const Sequence last = nodes.at(0).newest();
  for (const auto& [rank, node] : nodes) {
    for (const WorkerStatus& worker : node.update.workers) {
      status.subscribers.push_back({.host = node.peer.host,
                                    .pid = worker.pid,
                                    .version = node.update.number,
                                    .in_use = worker.uses,
                                    .lag = last - std::min(last, node.newest()),
                                    .silent = !node.answers(),
                                    .error = node.error,
                                    .wire_bytes_received = node.update.wire_bytes_received,
                                    .wire_bytes_sent = node.update.wire_bytes_sent});
    }
  }
  return status;
}

std::vector<std::string> those_behind(const PublisherStatus& status) {
  std::vector<std::string> lines;
  for (const SubscriberStatus& each : status.subscribers) {
    if (each.lag == 0) continue;
    const std::string remark = remark_on(each);
    lines.push_back(fmt::format("{} (pid {}) has {}{}{}", printable(each.host), each.pid,
                                each.version ? "version " : "", version_text(each.version),
                                remark.empty() ? "" : " (" + remark + ")"));
  }
  return lines;
}

std::string status_text(const PublisherStatus& status, const Peer& publisher) {
  const std::size_t count = status.subscribers.size();
  std::string text = fmt::format(
      "Publisher on {}, port {}: {}; {} subscriber{}, {} behind; {} sent\n",
      printable(publisher.host), publisher.contact.port,
      status.version ? fmt::format("version {}, {}", *status.version, format_size(status.bytes))
                     : "nothing published",
      count, count == 1 ? "" : "s",
      std::ranges::count_if(status.subscribers, &SubscriberStatus::lag),
      format_size(status.wire_bytes_sent));
  std::size_t width = 4;
  for (const SubscriberStatus& each : status.subscribers) width = std::max(width, each.host.size());
  const auto add_row = [&](const auto& host, const auto&... cells) {
    std::string row = fmt::format("  {:{}}", host, width) +
                      fmt::format("  {:>8}  {:>8}  {:>8}  {:>5}  {:>10}  {}", cells...);
    text += row.erase(row.find_last_not_of(' ') + 1) + "\n";
  };
  if (count > 0) add_row("host", "pid", "version", "in use", "lag", "received", "");
  for (const SubscriberStatus& each : status.subscribers) {
    add_row(printable(each.host), each.pid, version_text(each.version), version_text(each.in_use),
            each.lag, format_size(each.wire_bytes_received), remark_on(each));
  }
  return text;
}

std::string status_json(const PublisherStatus& status, const Peer& publisher) {
  using Object = nlohmann::ordered_json;
  const auto or_null = [](std::optional<std::int64_t> number) {
    return number ? Object(*number) : Object();
  };
  Object subscribers = Object::array();
  for (const SubscriberStatus& each : status.subscribers) {
    Object error;
    for (const auto& [key, value] :
         each.error ? each.error->details() : decltype(each.error->details())())
      error[key] = value;
    subscribers.push_back({{"host", printable(each.host)},
                           {"pid", each.pid},
                           {"version", or_null(each.version)},
                           {"in_use", or_null(each.in_use)},
                           {"lag", each.lag},
                           {"silent", each.silent},
                           {"error", error},
                           {"wire_bytes_received", each.wire_bytes_received},
                           {"wire_bytes_sent", each.wire_bytes_sent}});
  }
  return Object{{"publisher", printable(publisher.host)},    {"port", publisher.contact.port},
                {"version", or_null(status.version)},        {"bytes", status.bytes},
                {"wire_bytes_sent", status.wire_bytes_sent}, {"subscribers", subscribers}}
             .dump() +
         "\n";
}

}  // namespace weightcast
