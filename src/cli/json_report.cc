#include "json.h"
#include "summary.h"

namespace weightcast::cli {
namespace {

Json node_json(const NodeReport& node) {
  Json changes = Json::array();
  for (const Change& change : node.changes) {
    changes.push_back({{"kind", to_string(change.kind)}, {"path", printable(change.path)}});
  }
  Json object = {
      {"rank", node.rank},
      {"host", printable(node.host)},
      {"state", to_string(node.state)},
      {"transport", to_string(node.carried)},
      {"carried",
       {{"tcp", node.carried.tcp}, {"rdma", node.carried.rdma}, {"nccl", node.carried.nccl}}},
      {"seconds", node.seconds.count()},
      {"bytes_received", node.bytes_received},
      {"bytes_fetched", node.bytes_fetched},
      {"bytes_sent", node.bytes_sent},
      {"wire_bytes_received", node.wire_bytes_received},
      {"wire_bytes_sent", node.wire_bytes_sent},
      {"bytes_changed", node.bytes_changed},
      {"bytes_reused", node.bytes_reused},
      {"files_written", node.files_written},
      {"files_removed", node.files_removed},
      {"chunks_damaged", node.chunks_damaged},
      {"cpu_bound", node.cpu_bound.count()},
      {"waited",
       {{"disk", node.waited.disk.count()},
        {"parent", node.waited.parent.count()},
        {"cpu", node.waited.cpu.count()}}},
      {"slow", node.slow == Slowness::none ? Json() : Json(to_string(node.slow))},
      {"shares_with", node.shares_with ? Json(*node.shares_with) : Json()},
      {"unreachable", node.unreachable},
      {"changes", changes}};
  add_provenance(object, node.provenance);
  add_error(object, node.fallback, "fallback");
  add_error(object, node.error);
  return object;
}

}  // namespace

std::string to_json(const Report& report) {
  Json object = {{"ok", report.ok()},
                 {"files", report.files},
                 {"bytes", report.bytes},
                 {"seconds", report.seconds.count()},
                 {"dry_run", report.dry_run},
                 {"nodes", Json::array()},
                 {"coordinator", report.coordinator}};
  if (report.bench_mode != BenchMode::none) object["bench_mode"] = to_string(report.bench_mode);
  if (!report.revision.empty()) object["revision"] = printable(report.revision);
  if (!report.destination.empty()) object["destination"] = printable(report.destination);
  for (const NodeReport& node : report.nodes) object["nodes"].push_back(node_json(node));
  add_error(object, report.error);
  return object.dump();
}

std::string to_json(const Diagnosis& diagnosis) {
  Json object = {{"host", printable(diagnosis.host)}, {"version", version()}};
  for (const Diagnosis::Section& section : diagnosis.sections) {
    Json& items = object[section.key] = Json::array();
    for (const Diagnosis::Item& item : section.items) {
      Json& entry =
          items.emplace_back(Json{{"name", printable(item.name)}, {"usable", !item.problem}});
      for (const auto& [key, value] : item.facts) {
        const auto* text = std::get_if<std::string>(&value);
        entry[key] =
            text != nullptr ? Json(printable(*text)) : Json(std::get<std::uint64_t>(value));
      }
      add_error(entry, item.problem, "problem");
    }
  }
  return object.dump();
}

}  // namespace weightcast::cli
