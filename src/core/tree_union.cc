#include "core/tree_union.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "core/limits.h"

namespace weightcast {
namespace {

constexpr std::uint64_t kDirectoryShape = 0;

std::uint64_t shape_of(const Entry& entry) {
  if (entry.kind == EntryKind::directory) return kDirectoryShape;
  if (entry.kind == EntryKind::file) return entry.size + 1;
  return stable_hash(entry.target) | (std::uint64_t{1} << 63);
}

}  // namespace

void TreeUnion::add(Rank rank, Entry entry) {
  check_entry(entry);
  entry.owner = rank;
  Claim claim{.rank = rank, .listed = listed_[rank]++, .shape = shape_of(entry)};
  if (claim.listed >= limits::kEntries || paths_.size() > limits::kEntries) {
    fail(ErrorCode::limit,
         fmt::format("the sources are past the limit of {} files and folders", limits::kEntries),
         "leave some out with --exclude, or send the tree in parts");
  }
  // Past the limit only the fact matters, and capping keeps the sum from overflowing.
  const auto count = [&](std::uint64_t size) {
    bytes_ = std::min(bytes_ + std::min(size, limits::kTotalBytes), limits::kTotalBytes);
  };

  const auto found = index_.find(entry.path);
  if (found == index_.end()) {
    count(entry.size);
    Path& path = paths_.emplace_back(Path{.entry = std::move(entry), .winner = claim});
    if (indexed_) index_.emplace(path.entry.path, &path);
    return;
  }
  Path& path = *found->second;
  if (rank < path.winner.rank) {
    if (entry.size > path.entry.size) count(entry.size - path.entry.size);
    index_.erase(found);
    path.entry = std::move(entry);
    index_.emplace(path.entry.path, &path);
    std::swap(claim, path.winner);
  }
  path.rivals.push_back(claim);
}

void TreeUnion::withdraw(Rank rank) {
  for (Path& path : paths_) {
    std::erase_if(path.rivals, [&](const Claim& claim) { return claim.rank == rank; });
  }
}

std::map<Rank, std::vector<EntryId>> TreeUnion::contested() const {
  std::map<Rank, std::vector<EntryId>> contested;
  for (const Path& path : paths_) {
    if (path.entry.size == 0) continue;
    bool any = false;
    for (const Claim& rival : path.rivals) {
      if (rival.shape != path.winner.shape) continue;
      contested[rival.rank].push_back(rival.listed);
      any = true;
    }
    if (any) contested[path.winner.rank].push_back(path.winner.listed);
  }
  for (auto& [rank, files] : contested) std::ranges::sort(files);
  return contested;
}

TreeUnion::Result TreeUnion::settle(const std::map<Rank, std::vector<Digest>>& fingerprints,
                                    bool first_wins, const Describe& describe) && {
  const auto asked = contested();
  const auto fingerprint = [&](const Claim& claim) {
    const std::vector<EntryId>& files = asked.at(claim.rank);
    const auto at = std::ranges::lower_bound(files, claim.listed) - files.begin();
    return fingerprints.at(claim.rank).at(static_cast<std::size_t>(at));
  };

  index_ = {};
  if (indexed_) {
    std::ranges::sort(paths_, path_less, [](const Path& p) -> auto& { return p.entry.path; });
  }
  Result result;
  for (; !paths_.empty(); paths_.pop_front()) {
    Path& path = paths_.front();
    std::ranges::sort(path.rivals, {}, &Claim::rank);
    const auto note = [&](const Claim& claim) {
      if (tracked_.contains(claim.rank))
        result.listed_by[claim.rank].push_back(result.manifest.size());
    };
    note(path.winner);
    for (const Claim& rival : path.rivals) {
      note(rival);
      if (rival.shape == path.winner.shape &&
          (path.entry.size == 0 || fingerprint(rival) == fingerprint(path.winner))) {
        continue;
      }
      const std::string both = describe(path.winner.rank) + " and " + describe(rival.rank);
      if (rival.shape == kDirectoryShape || path.winner.shape == kDirectoryShape) {
        fail_at(ErrorCode::conflict, path.entry.path,
                both + " disagree on whether this is a file or a folder",
                "rename one of them, or leave it out with --exclude");
      }
      if (!first_wins) {
        fail_at(ErrorCode::conflict, path.entry.path, both + " hold different content here",
                "remove one, leave it out with --exclude, or pass --on-conflict first");
      }
      result.losses.push_back(
          {.rank = rival.rank, .listed = rival.listed, .entry = result.manifest.size()});
    }
    result.manifest.append(std::move(path.entry));
  }
  return result;
}

}  // namespace weightcast
