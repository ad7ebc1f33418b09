// A repository's folder in the cache that Hugging Face's clients read: blobs, a snapshot of links
// for each commit, and refs.
//
// A snapshot does not show whether it is whole, so each pull leaves a record. In format version 1
// that is .weightcast-v1/COMMIT-COUNT. COUNT is the number of the commit's files, and the record
// names those that the pull left out, one a line.
#pragma once

#include "origin/flat_listing.h"
#include "origin/web/hub_address.h"

namespace weightcast {

inline constexpr std::string_view kHubRecords = ".weightcast-v1";

// The files of one commit. Their paths are the repository's, and their keys COMMIT/PATH.
struct HubTree {
  HubAddress address;
  std::string commit;
  std::vector<ListedFile> files;
  std::vector<std::string> absent;  // of a cache: files that the commit has, and it has not
  bool knows_all = false;           // the commit has no others
};

bool is_commit(std::string_view text);

// `catalog` has some of the tree's files, and its first replica is the Hub.
Catalog lay_out_as_cache(const Catalog& catalog, const HubTree& tree, const std::string& origin);

// Blocks. Empty if the folder has no snapshot of this revision, or files have been removed from it.
std::optional<HubTree> read_snapshot(const std::string& folder, const HubAddress& address,
                                     IoWatchdog& watchdog);

}  // namespace weightcast
