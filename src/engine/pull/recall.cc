#include "engine/pull/recall.h"

#include "base/threads.h"
#include "engine/pull/file_checker.h"

namespace weightcast {
namespace {

// Empty unless the file has the stated hash.
std::optional<std::vector<Digest>> digests_if_genuine(const File& file, const Layout& layout,
                                                      EntryId entry, const StatedHash& stated,
                                                      Activity& activity) {
  Sha sha = start_hash(stated, layout.manifest()[entry].size);
  std::vector<Digest> digests;
  std::vector<char> buffer;
  const Run run = layout.chunks_of(entry);
  for (ChunkId chunk = run.first; chunk < run.first + run.count; ++chunk) {
    activity.step();
    buffer.resize(layout.extent(chunk).length);
    try {
      if (!file.read_at(layout.extent(chunk).offset, buffer)) return std::nullopt;
    } catch (const Failure&) {
      return std::nullopt;
    }
    sha.add(buffer);
    digests.push_back(digest_of(buffer));
  }
  return sha.finish() == stated.hex ? std::optional(digests) : std::nullopt;
}

bool prove(Depot& depot, EntryId entry, const StatedHash& stated, Activity& activity) {
  for (const File& file : depot.assembler().whole_candidates(entry)) {
    const auto digests = digests_if_genuine(file, depot.layout, entry, stated, activity);
    if (!digests) continue;
    ChunkId chunk = depot.layout.chunks_of(entry).first;
    return std::ranges::all_of(
        *digests, [&](const Digest& digest) { return depot.digests.record(chunk++, digest); });
  }
  return false;
}

}  // namespace

Recalled recall_digests(Depot& depot, const Catalog& catalog, Receipts* receipts,
                        std::size_t workers, Activity& activity) {
  const Layout& layout = depot.layout;
  Recalled recalled{IndexSet(layout.chunk_count()), IndexSet(layout.manifest().size())};
  ChunkList candidates;
  for (ChunkId chunk = 0; chunk < layout.chunk_count(); ++chunk) {
    if (depot.assembler().has_candidate(chunk)) candidates.push_back(chunk);
  }
  if (candidates.empty()) return recalled;

  std::vector<std::uint32_t> known(layout.manifest().size());
  std::vector<std::uint32_t> passed(layout.manifest().size());
  if (receipts != nullptr) {
    receipts->recall(candidates, activity, [&](ChunkId chunk, const Digest& digest, bool whole) {
      if (!depot.digests.record(chunk, digest)) return;
      recalled.on_record.insert(chunk);
      ++known[layout.extent(chunk).entry];
      if (whole) ++passed[layout.extent(chunk).entry];
    });
  }

  in_parallel(workers, known.size(), [&](std::uint64_t index, std::vector<char>& /*buffer*/) {
    const auto entry = static_cast<EntryId>(index);
    const std::uint32_t count = layout.chunks_of(entry).count;
    if (known[entry] < count && catalog.hashes[entry].kind != StatedHash::Kind::none &&
        prove(depot, entry, catalog.hashes[entry], activity))
      passed[entry] = count;
  });
  for (EntryId entry = 0; entry < passed.size(); ++entry) {
    if (passed[entry] > 0 && passed[entry] == layout.chunks_of(entry).count)
      recalled.proven.insert(entry);
  }
  return recalled;
}

}  // namespace weightcast
