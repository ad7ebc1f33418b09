// Listing a source. A link that stays inside the tree is listed as a link, rewritten as a relative
// one if need be. A link that leaves the tree, or points at a file that the filter leaves out, is
// listed as what it leads to. These calls block, and throw Failure (source or limit).
#pragma once

#include <functional>
#include <string>

#include "base/io_watchdog.h"
#include "core/filter.h"
#include "files/file.h"
#include "store/store.h"

namespace weightcast {

// Gets the entries in tree order, each with the status of what it stands for.
using TakeEntry = std::function<void(Entry, const Status&, bool through_link)>;

// `root` must have been opened by its canonical path.
void scan_tree(const Directory& root, const Filter& filter, IoWatchdog& watchdog, const Warn& warn,
               const TakeEntry& take);
void scan_file(const Directory& parent, const std::string& name, const Filter& filter,
               const TakeEntry& take);

[[noreturn]] void fail_dangling_link(const std::string& path);

}  // namespace weightcast
