#include "summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "console.h"

namespace weightcast::cli {
namespace {

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string name_of(const NodeReport& node) {
  return fmt::format("{} (rank {})", printable(node.host), node.rank);
}

std::string transport_names(const Carried& carried) {
  std::string names;
  for (const auto& [name, bytes] :
       {std::pair{"NCCL", carried.nccl}, {"RDMA", carried.rdma}, {"TCP", carried.tcp}}) {
    if (bytes > 0) names += fmt::format("{}{}", names.empty() ? "" : " and ", name);
  }
  return names;
}

std::vector<std::string> dry_run_lines(const NodeReport& node) {
  std::vector<std::string> lines;
  std::uint64_t shown = 0;
  for (const Change& change : node.changes) {
    const bool kept = change.kind == Change::Kind::kept;
    lines.push_back(
        fmt::format("  {:<6} {}", kept ? "keep" : to_string(change.kind), printable(change.path)));
    if (!kept) ++shown;
  }
  if (const auto all = node.files_written + node.files_removed; all > shown) {
    lines.push_back(fmt::format("  and {} more", all - shown));
  }
  return lines;
}

// As the member found it whose base was nearest. Empty if no delta has helped.
std::string delta_text(const Report& report, std::uint64_t on_wire) {
  std::optional<double> least;
  for (const NodeReport& node : report.nodes) {
    if (node.bytes_changed == node.bytes_received) continue;
    const double share = static_cast<double>(node.bytes_changed) /
                         static_cast<double>(node.bytes_received + node.bytes_reused);
    least = std::min(least.value_or(share), share);
  }
  if (!least) return {};
  const std::string percent =
      *least < 1e-4 ? "under 0.01" : fmt::format("{:.{}f}", 100 * *least, *least < 0.1 ? 2 : 0);
  return fmt::format("; {}% of the weights changed, {} on the wire in all", percent,
                     format_size(on_wire));
}

}  // namespace

std::string provenance_text(const Provenance& provenance) {
  return fmt::format("{} from the origin, {} from peers, {} from this node",
                     format_size(provenance.origin), format_size(provenance.peers),
                     format_size(provenance.cache));
}

std::string summary_line(const Report& report) {
  std::uint64_t complete = 0;
  std::uint64_t received = 0;
  std::uint64_t on_wire = 0;
  std::uint64_t reused = 0;
  std::uint64_t fetched = 0;
  std::uint64_t most_received = 0;
  Carried carried;
  Provenance provenance;
  for (const NodeReport& node : report.nodes) {
    if (node.state == NodeState::complete) ++complete;
    received += node.bytes_received;
    on_wire += node.wire_bytes_received;
    reused += node.bytes_reused;
    fetched += node.bytes_fetched;
    carried += node.carried;
    provenance += node.provenance;
    most_received = std::max(most_received, node.bytes_received);
  }
  const std::string what =
      fmt::format("{}, {}", counted(report.files, "file"), format_size(report.bytes));
  std::string where;
  if (!report.revision.empty()) where += "; commit " + printable(report.revision);
  if (!report.destination.empty() && report.bench_mode == BenchMode::none)
    where += fmt::format("{} in {}", where.empty() ? ";" : "", printable(report.destination));
  const std::string deltas = delta_text(report, on_wire);
  if (report.dry_run) {
    const std::string cost =
        deltas.empty() ? fmt::format("; {} would be sent in all", format_size(received)) : deltas;
    return fmt::format("dry run: {}{}{}", what, cost, where);
  }
  const std::string who = complete == report.nodes.size()
                              ? counted(complete, "member")
                              : fmt::format("{} of {} members", complete, report.nodes.size());
  std::string line =
      fmt::format("{}: {} complete in {}", what, who, format_duration(report.seconds));
  if (most_received > reused && report.ok()) {
    const double rate = static_cast<double>(most_received) / std::max(report.seconds.count(), 1e-6);
    line += fmt::format(" at {}/s", format_size(static_cast<std::uint64_t>(rate)));
  }
  if (carried.rdma + carried.nccl > 0) line += " over " + transport_names(carried);
  line += deltas;
  if (reused > 0 && deltas.empty())
    line += fmt::format(" ({} sent, {} reused)", format_size(received), format_size(reused));
  if (const double saved = 1 - (static_cast<double>(on_wire) / static_cast<double>(received));
      saved >= 0.01 && deltas.empty())
    line += fmt::format("; compression saved {:.0f}%", std::floor(100 * saved));
  if (provenance != Provenance{}) {
    line += "; " + provenance_text(provenance);
  } else if (fetched > 0 && report.nodes.size() > 1 && deltas.empty()) {
    line += fmt::format("; {} came from the source", format_size(fetched));
  }
  if (report.bench_mode != BenchMode::none)
    line +=
        fmt::format("; with --bench-mode {}, no file was changed", to_string(report.bench_mode));
  return line + where;
}

std::vector<std::string> error_lines(const Report& report, bool whole_group) {
  std::vector<std::string> lines;
  if (report.error) lines.push_back("error: " + report.error->message());
  const NodeReport* self = report.self();
  const bool own_failure = self != nullptr && self->error;
  for (const NodeReport& node : report.nodes) {
    if (!node.error || (!whole_group && own_failure && &node != self)) continue;
    const bool told = report.error && report.error->host == node.error->host &&
                      report.error->path == node.error->path &&
                      report.error->cause.starts_with(node.error->cause);
    if (!told)
      lines.push_back(fmt::format("error: rank {}{}{}", node.rank,
                                  node.error->host.empty() ? ": " : " on ", node.error->message()));
    // The reporter prints the whole list. One line is enough to explain another member's status.
    if (!whole_group) break;
  }
  return lines;
}

std::vector<std::string> slowness_lines(const Report& report) {
  std::vector<std::string> lines;
  for (const NodeReport& node : report.nodes) {
    if (node.slow == Slowness::none || node.error) continue;
    lines.push_back(fmt::format("{} has a slow {}, so the others were routed around it",
                                name_of(node), to_string(node.slow)));
  }
  return lines;
}

std::vector<std::string> unreachable_lines(const Report& report) {
  std::vector<std::string> lines;
  for (const NodeReport& node : report.nodes) {
    for (const int rank : node.unreachable) {
      const NodeReport& other = report.nodes.at(static_cast<std::size_t>(rank));
      if (std::ranges::count(other.unreachable, node.rank) == 0) {
        lines.push_back(
            fmt::format("{} cannot connect to {}, so the connection was made the other way; check "
                        "the firewall there",
                        name_of(node), name_of(other)));
      } else if (node.rank < rank) {
        lines.push_back(
            fmt::format("{} and {} cannot reach each other; check the network between them",
                        name_of(node), name_of(other)));
      }
    }
  }
  return lines;
}

std::vector<std::string> waiting_lines(const Report& report) {
  std::vector<std::string> lines;
  lines.reserve(report.nodes.size());
  for (const NodeReport& node : report.nodes) {
    lines.push_back(
        fmt::format("{} waited {} for its disk, {} for data from peers and {} for its CPU",
                    name_of(node), format_duration(node.waited.disk),
                    format_duration(node.waited.parent), format_duration(node.waited.cpu)));
  }
  return lines;
}

std::vector<std::string> change_lines(const Report& report) {
  std::vector<std::string> lines;
  std::map<std::vector<std::string>, int> first_with_list;
  for (const NodeReport& node : report.nodes) {
    if (!report.dry_run) {
      for (const Change& change : node.changes) {
        lines.push_back(fmt::format("{} kept its own {}, which differs from the others'",
                                    name_of(node), printable(change.path)));
      }
    } else if (node.shares_with) {
      lines.push_back(
          fmt::format("{} shares its destination with rank {}", name_of(node), *node.shares_with));
    } else if (node.state == NodeState::complete) {
      lines.push_back(fmt::format(
          "{} would receive {}, write {} and remove {}", name_of(node),
          format_size(node.bytes_changed < node.bytes_received ? node.wire_bytes_received
                                                               : node.bytes_received),
          counted(node.files_written, "file"), node.files_removed));
      const std::vector<std::string> list = dry_run_lines(node);
      const auto [first, is_new] = first_with_list.try_emplace(list, node.rank);
      if (is_new) lines.insert(lines.end(), list.begin(), list.end());
      if (!is_new && !list.empty()) lines.back() += fmt::format(", as on rank {}", first->second);
    }
  }
  return lines;
}

std::string diagnosis_text(const Diagnosis& diagnosis) {
  std::string text = fmt::format("weightcast {} on {}", version(), printable(diagnosis.host));
  for (const Diagnosis::Section& section : diagnosis.sections) {
    text += fmt::format("\n\n{}{}", section.title, section.items.empty() ? ": none" : "");
    for (const Diagnosis::Item& item : section.items) {
      const std::string start = fmt::format("\n  {:<14} ", printable(item.name));
      if (!item.summary.empty() || !item.problem) text += start + printable(item.summary);
      if (!item.problem) continue;
      text += fmt::format("{}PROBLEM: {}\n{:17}To do: {}",
                          item.summary.empty() ? start : fmt::format("\n{:17}", ""),
                          printable(item.problem->cause), "", printable(item.problem->remedy));
    }
  }
  return text;
}

ExitStatus exit_status(const Report& report, bool allow_partial) {
  if (report.ok()) return kSuccess;
  if (report.error && report.error->code == ErrorCode::usage) return kWrongUsage;
  const NodeReport* self = report.self();
  if (self == nullptr || self->state != NodeState::complete) return kFailed;
  // A member that lost the group after it had finished knows of no failure but that one.
  if (report.error && (report.nodes.size() > 1 || report.error->code != ErrorCode::member_lost))
    return kFailed;
  return allow_partial ? kSuccess : kAnotherFailed;
}

}  // namespace weightcast::cli
