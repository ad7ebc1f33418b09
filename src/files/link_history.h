// --keep. Beside a link NAME lies .NAME.history, which lists the folders that transfers have
// pointed the link at, oldest first, each with a digest of what it held then.
//
// Version 1 is that number, and then for each folder its path from the link's folder and the
// digest, as base/codec.h writes them.
#pragma once

#include <string>

#include "base/io_watchdog.h"
#include "store/store.h"

namespace weightcast {

// Both block, and throw Failure (destination).

// Once `link` points at `folder`. One that holds a path which was not `transferred` is not the
// transfer's alone, and so is never removed.
void add_to_link_history(const std::string& link, const std::string& folder,
                         const std::function<bool(const std::string&)>& transferred,
                         IoWatchdog& watchdog, const Warn& warn);

// Removes all but the newest `keep` of the folders. One that is in use, or that a kept one needs,
// waits for the next time. One that has changed is spared for good.
void retire_link_history(const std::string& link, std::size_t keep, IoWatchdog& watchdog,
                         const Warn& warn);

}  // namespace weightcast
