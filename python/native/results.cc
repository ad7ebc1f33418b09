#include "results.h"

#include "gil.h"

namespace weightcast::python {
namespace {

using nb::literals::operator""_a;

auto result_class(const char* name) {
  return [name](auto&&... fields) {
    return call_python(nb::module_::import_("weightcast._results").attr(name),
                       std::forward<decltype(fields)>(fields)...);
  };
}

nb::object optional_error(const std::optional<Error>& error) {
  return error ? to_python(*error) : nb::none();
}

nb::object node_to_python(const NodeReport& node) {
  nb::list changes;
  for (const Change& change : node.changes)
    changes.append(result_class("Change")(std::string(to_string(change.kind)), change.path));
  std::optional<std::string> slow;
  if (node.slow != Slowness::none) slow = to_string(node.slow);
  nb::list unreachable;
  for (const int rank : node.unreachable) unreachable.append(rank);
  return result_class("NodeReport")(
      "unreachable"_a = nb::tuple(unreachable), "rank"_a = node.rank, "host"_a = node.host,
      "state"_a = std::string(to_string(node.state)),
      "transport"_a = std::string(to_string(node.carried)),
      "carried"_a = result_class("Carried")(node.carried.tcp, node.carried.rdma, node.carried.nccl),
      "fallback"_a = optional_error(node.fallback), "seconds"_a = node.seconds,
      "bytes_received"_a = node.bytes_received, "bytes_fetched"_a = node.bytes_fetched,
      "wire_bytes_received"_a = node.wire_bytes_received,
      "wire_bytes_sent"_a = node.wire_bytes_sent, "bytes_changed"_a = node.bytes_changed,
      "bytes_sent"_a = node.bytes_sent, "bytes_reused"_a = node.bytes_reused,
      "files_written"_a = node.files_written, "files_removed"_a = node.files_removed,
      "bytes_from_origin"_a = node.provenance.origin, "bytes_from_peers"_a = node.provenance.peers,
      "bytes_from_cache"_a = node.provenance.cache, "chunks_damaged"_a = node.chunks_damaged,
      "waited"_a = result_class("Waited")(node.waited.disk, node.waited.parent, node.waited.cpu),
      "cpu_bound"_a = node.cpu_bound, "slow"_a = slow, "shares_with"_a = node.shares_with,
      "changes"_a = nb::tuple(changes), "error"_a = optional_error(node.error));
}

}  // namespace

nb::object to_python(const Error& error) {
  return result_class(error.code == ErrorCode::usage ? "UsageError" : "Error")(
      std::string(to_string(error.code)), error.cause, error.remedy, "host"_a = error.host,
      "path"_a = error.path);
}

nb::object to_python(const Progress& progress) {
  return result_class("Progress")(
      "rank"_a = progress.rank, "files"_a = progress.files, "bytes"_a = progress.bytes,
      "bytes_done"_a = progress.bytes_done, "slowest_rank"_a = progress.slowest_rank,
      "slowest_host"_a = progress.slowest_host, "members"_a = progress.members,
      "members_complete"_a = progress.members_complete, "seconds"_a = progress.seconds);
}

nb::object to_python(const Report& report) {
  nb::list nodes;
  for (const NodeReport& node : report.nodes) nodes.append(node_to_python(node));
  std::optional<std::string> revision;
  if (!report.revision.empty()) revision = report.revision;
  std::optional<std::string> bench_mode;
  if (report.bench_mode != BenchMode::none) bench_mode = to_string(report.bench_mode);
  std::optional<std::string> destination;
  if (!report.destination.empty()) destination = report.destination;
  return result_class("Report")(
      "rank"_a = report.rank, "ok"_a = report.ok(), "coordinator"_a = report.coordinator,
      "files"_a = report.files, "bytes"_a = report.bytes, "seconds"_a = report.seconds,
      "dry_run"_a = report.dry_run, "revision"_a = revision, "nodes"_a = nb::tuple(nodes),
      "error"_a = optional_error(report.error), "bench_mode"_a = bench_mode,
      "destination"_a = destination);
}

}  // namespace weightcast::python
