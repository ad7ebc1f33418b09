#include "pull/known_digests.h"

#include "base/threads.h"
#include "origin/web/etag.h"
#include "pull/file_checker.h"

namespace weightcast {
namespace {

// Empty unless the file has the stated hash.
template <class Hash>
std::optional<std::vector<Digest>> digests_if_genuine(const ChunkSink::WholeCandidate& file,
                                                      const Layout& layout, EntryId entry,
                                                      Hash hash, const std::string& stated,
                                                      IoWatchdog& watchdog) {
  std::vector<Digest> digests;
  std::vector<char> buffer;
  const Run run = layout.chunks_of(entry);
  for (ChunkId chunk = run.first; chunk < run.first + run.count; ++chunk) {
    watchdog.step();
    buffer.resize(layout.extent(chunk).length);
    try {
      if (!file.read(layout.extent(chunk).offset, buffer)) return std::nullopt;
    } catch (const Failure&) {
      return std::nullopt;
    }
    hash.add(buffer);
    digests.push_back(digest_of(buffer));
  }
  return hash.finish() == stated ? std::optional(digests) : std::nullopt;
}

std::optional<std::vector<Digest>> digests_if_proven(const ChunkSink::WholeCandidate& file,
                                                     const Layout& layout, const Catalog& catalog,
                                                     EntryId entry, IoWatchdog& watchdog) {
  const Entry& wanted = layout.manifest()[entry];
  if (const StatedHash& stated = catalog.hashes[entry]; stated.kind != StatedHash::Kind::none)
    return digests_if_genuine(file, layout, entry, start_hash(stated, wanted.size), stated.hex,
                              watchdog);
  // A download has its object's time. Any other file is not worth the passes.
  if (std::abs(file.mtime_ns / 1'000'000'000 - wanted.attributes.mtime_ns / 1'000'000'000) > 1)
    return std::nullopt;
  const Pin& pin = catalog.replicas.front().pins[entry];
  for (EtagHash& guess : EtagHash::guesses(pin)) {
    if (auto digests =
            digests_if_genuine(file, layout, entry, std::move(guess), pin.version, watchdog))
      return digests;
  }
  return std::nullopt;
}

bool prove(ChunkStore& store, const Catalog& catalog, EntryId entry, IoWatchdog& watchdog) {
  if (catalog.hashes[entry].kind == StatedHash::Kind::none &&
      !catalog.replicas.front().pins[entry].version.starts_with(kByEtag)) {
    return false;
  }
  for (const ChunkSink::WholeCandidate& file : store.sink().whole_candidates(entry)) {
    const auto digests = digests_if_proven(file, store.layout, catalog, entry, watchdog);
    if (!digests) continue;
    ChunkId chunk = store.layout.chunks_of(entry).first;
    return std::ranges::all_of(
        *digests, [&](const Digest& digest) { return store.digests.record(chunk++, digest); });
  }
  return false;
}

}  // namespace

KnownDigests find_known_digests(ChunkStore& store, const Catalog& catalog, Receipts* receipts,
                                std::size_t workers, IoWatchdog& watchdog) {
  const Layout& layout = store.layout;
  KnownDigests known{IndexSet(layout.chunk_count()), IndexSet(layout.manifest().size())};
  ChunkList candidates;
  for (ChunkId chunk = 0; chunk < layout.chunk_count(); ++chunk) {
    if (store.sink().candidates(chunk) == 0) continue;
    candidates.push_back(chunk);
    const Extent extent = layout.extent(chunk);
    if (const Pin& pin = catalog.replicas.front().pins[extent.entry];
        pin.access == Pin::Access::literal)
      std::ignore = store.digests.record(
          chunk, digest_of(std::string_view(pin.version).substr(extent.offset, extent.length)));
  }
  if (candidates.empty()) return known;

  std::vector<std::uint32_t> on_record(layout.manifest().size());
  std::vector<std::uint32_t> passed(layout.manifest().size());
  if (receipts != nullptr) {
    receipts->recall(candidates, watchdog, [&](ChunkId chunk, const Digest& digest, bool whole) {
      if (!store.digests.record(chunk, digest)) return;
      known.on_record.insert(chunk);
      ++on_record[layout.extent(chunk).entry];
      if (whole) ++passed[layout.extent(chunk).entry];
    });
  }

  in_parallel(workers, on_record.size(), [&](std::uint64_t index, std::vector<char>& /*buffer*/) {
    const auto entry = static_cast<EntryId>(index);
    const std::uint32_t count = layout.chunks_of(entry).count;
    if (on_record[entry] < count && prove(store, catalog, entry, watchdog)) passed[entry] = count;
  });
  for (EntryId entry = 0; entry < passed.size(); ++entry) {
    if (passed[entry] > 0 && passed[entry] == layout.chunks_of(entry).count)
      known.proven.insert(entry);
  }
  return known;
}

}  // namespace weightcast
