#include "coordinator/spelling.h"

#include <fmt/core.h>

namespace weightcast {

std::string spell(const msg::Terms& terms) {
  std::string text(to_string(terms.operation));
  for (const std::string& source : terms.sources) text += " " + source;
  if (terms.hf_cache) text += " --hf-cache";
  if (terms.root != 0) text += fmt::format(" --root {}", terms.root);
  for (const std::string& pattern : terms.include) text += " --include " + pattern;
  for (const std::string& pattern : terms.exclude) text += " --exclude " + pattern;
  if (terms.nccl) text += " --transport nccl";
  if (terms.bench_mode != BenchMode::none)
    text += fmt::format(" --bench-mode {}", to_string(terms.bench_mode));
  if (terms.dry_run) text += " --dry-run";
  if (terms.delete_extra) text += " --delete";
  if (terms.on_conflict == OnConflict::first) text += " --on-conflict first";
  if (terms.require_all) text += " --require-all";
  if (!terms.call_id.empty()) text += " --call-id " + terms.call_id;
  return text;
}

std::string spell(const CallPaths& paths) {
  if (paths.source.empty() || paths.source == paths.destination) return paths.destination;
  return paths.source + " to " + paths.destination;
}

}  // namespace weightcast
