#include <nlohmann/json.hpp>

#include "summary.h"

namespace weightcast::cli {
namespace {

using Json = nlohmann::ordered_json;

// "error" is for people. "error_detail" has the same in parts, for programs.
void add_error(Json& object, const std::optional<Error>& error) {
  object["error"] = error ? Json(error->message()) : Json();
  if (!error) return;
  object["error_detail"] = {{"code", to_string(error->code)},
                            {"host", printable(error->host)},
                            {"path", printable(error->path)},
                            {"cause", printable(error->cause)},
                            {"remedy", printable(error->remedy)}};
}

Json node_json(const NodeReport& node) {
  Json changes = Json::array();
  for (const Change& change : node.changes) {
    changes.push_back({{"kind", to_string(change.kind)}, {"path", printable(change.path)}});
  }
  Json object = {{"rank", node.rank},
                 {"host", printable(node.host)},
                 {"state", to_string(node.state)},
                 {"transport", printable(node.transport)},
                 {"seconds", node.seconds.count()},
                 {"bytes_received", node.bytes_received},
                 {"bytes_fetched", node.bytes_fetched},
                 {"bytes_sent", node.bytes_sent},
                 {"bytes_reused", node.bytes_reused},
                 {"files_written", node.files_written},
                 {"files_removed", node.files_removed},
                 {"slow", node.slow == Slowness::none ? Json() : Json(to_string(node.slow))},
                 {"shares_with", node.shares_with ? Json(*node.shares_with) : Json()},
                 {"changes", changes}};
  add_error(object, node.error);
  return object;
}

}  // namespace

std::string to_json(const Report& report) {
  Json object = {{"ok", report.ok()},         {"files", report.files},
                 {"bytes", report.bytes},     {"seconds", report.seconds.count()},
                 {"dry_run", report.dry_run}, {"nodes", Json::array()}};
  if (!report.revision.empty()) object["revision"] = printable(report.revision);
  for (const NodeReport& node : report.nodes) object["nodes"].push_back(node_json(node));
  add_error(object, report.error);
  return object.dump();
}

}  // namespace weightcast::cli
