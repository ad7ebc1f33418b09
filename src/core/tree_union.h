#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/digest.h"
#include "core/manifest.h"

namespace weightcast {

// Merges the members' listings into one manifest, and finds the paths at which they differ. A
// path that many members list is stored once, with a few bytes for each further member.
//
// Call add() for every entry, then contested(), then settle().
class TreeUnion {
 public:
  struct Loss {
    Rank rank = 0;
    EntryId listed = 0;  // its place in that member's own listing
    EntryId entry = 0;   // its place in the manifest
  };
  struct Result {
    Manifest manifest;
    std::map<Rank, std::vector<EntryId>> listed_by;  // for the ranks that track() was given
    std::vector<Loss> losses;                        // files that differ from the lowest rank's
  };
  using Describe = std::function<std::string(Rank)>;

  // With one listing there is nothing to merge, and no index is kept.
  explicit TreeUnion(std::size_t listings) : indexed_(listings > 1) {}

  // Each member's entries come in the order of its listing; members may interleave.
  void add(Rank rank, Entry entry);
  // Forgets a member whose listing repeats that of a lower rank.
  void withdraw(Rank rank);

  void track(Rank rank) { tracked_.insert(rank); }

  // An upper bound: the sizes of all distinct paths.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  // By member, the places in its listing of the files that only their content can tell apart.
  [[nodiscard]] std::map<Rank, std::vector<EntryId>> contested() const;

  // `fingerprints` answers contested(), file by file. Throws Failure (conflict) at the first
  // difference unless `first_wins`, and always where a folder meets a file.
  Result settle(const std::map<Rank, std::vector<Digest>>& fingerprints, bool first_wins,
                const Describe& describe) &&;

 private:
  struct Claim {
    Rank rank = 0;
    EntryId listed = 0;
    std::uint64_t shape = 0;  // stands for the kind, the size and a link's target
  };
  struct Path {
    Entry entry;  // the lowest rank's
    Claim winner;
    std::vector<Claim> rivals;
  };

  bool indexed_;
  std::deque<Path> paths_;  // a deque, because the index points at its strings
  std::unordered_map<std::string_view, Path*> index_;
  std::map<Rank, EntryId> listed_;
  std::set<Rank> tracked_;
  std::uint64_t bytes_ = 0;
};

}  // namespace weightcast
