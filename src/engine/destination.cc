#include "engine/destination.h"

#include "base/system.h"
#include "files/link.h"

namespace weightcast {
namespace {

IndexSet set_of(const Runs& runs, std::size_t bound) {
  IndexSet set(bound);
  for (const std::uint32_t index : from_runs(runs, bound)) set.insert(index);
  return set;
}

}  // namespace

Policy policy_for(const msg::Start& start, const ChunkStore& store,
                  const Preparation::Result& prepared, const Catalog* catalog,
                  FileIdentitySet reached, Seconds timeout) {
  const TransferOptions& options = store.options;
  const EntryId entries = store.layout.manifest().size();
  Policy policy{.sync = options.sync,
                .dry_run = options.dry_run,
                .bench_mode = options.bench_mode,
                .delete_extra = options.delete_extra && !prepared.in_place,
                .filter = Filter(options.include, options.exclude),
                .reuse = options.reuse,
                .root = prepared.root,
                .in_place = IndexSet(entries),
                .spared = set_of(start.spared, entries),
                .reached = std::move(reached),
                .timeout = timeout};
  policy.sources.insert(start.sources);
  policy.sources.insert(prepared.origins);
  if (catalog != nullptr && !catalog->has_modes) policy.umask = process_umask();
  if (options.hf_cache) policy.links_to_files = Links::follow;
  policy.bystanders.insert(start.bystanders);
  policy.bystanders.insert(prepared.named);
  policy.named.insert(prepared.named);
  for (EntryId entry = 0; entry < entries && prepared.in_place; ++entry) {
    // A member that came late has files in place that are no longer its own to serve.
    if (store.own.has(entry)) {
      policy.in_place.insert(entry);
    } else if (!start.serves_own &&
               prepared.source->listing().find(store.layout.manifest()[entry].path)) {
      policy.spared.insert(entry);
    }
  }
  return policy;
}

std::optional<Error> link_and_tidy(const FileSink& sink, const LinkOrder& link,
                                   IoWatchdog& watchdog) {
  if (sink.policy().dry_run) return std::nullopt;
  point_link(link, sink.destination(), sink.policy().sync);
  try {
    sink.destination().remove_leftovers(watchdog);
    // Not only at the end, which a slow member may put off. Spared files are still served.
    if (sink.policy().spared.empty()) sink.destination().area().discard(watchdog);
  } catch (const Failure& failure) {
    return failure.error();
  }
  return std::nullopt;
}

}  // namespace weightcast
