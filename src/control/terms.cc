#include "control/terms.h"

#include <fmt/core.h>

namespace weightcast {

msg::Terms terms_of(const Transfer& transfer) {
  const TransferOptions& options = transfer.options;
  return {.operation = transfer.operation,
          .root = static_cast<Rank>(options.root),
          .include = options.include,
          .exclude = options.exclude,
          .dry_run = options.dry_run,
          .delete_extra = options.delete_extra,
          .on_conflict = options.on_conflict,
          .hf_cache = options.hf_cache,
          .nccl = options.transport == Transport::nccl,
          .bench_mode = options.bench_mode,
          .require_all = options.require_all,
          .call_id = options.call_id};
}

bool offers_files(const msg::Terms& terms, Rank rank, const Peer& peer) {
  if (terms.operation == Operation::pull) return false;
  if (terms.operation == Operation::broadcast) return rank == terms.root;
  // One that keeps no copy may have no GPU either.
  return peer.stores || (peer.supplies && !terms.nccl);
}

bool wants_copy(const msg::Terms& terms, Rank rank, const Peer& peer) {
  return terms.operation == Operation::gather ? rank == terms.root : peer.stores;
}

bool suits_nccl(Operation operation) {
  return operation == Operation::broadcast || operation == Operation::all_gather;
}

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
