// --delete. It spares what the filter leaves out, staging areas, other file systems, lost+found,
// and whatever else of the job's lies inside the destination. These calls block, and throw Failure
// (destination).
#pragma once

#include <functional>
#include <string>

#include "base/io_watchdog.h"
#include "files/survey.h"

namespace weightcast {

// Removes what the manifest lacks, and tells `removed` of each name. A dry run only tells.
void prune(const Directory& destination, const Manifest& manifest, const Policy& policy,
           IoWatchdog& watchdog, const std::function<void(const std::string&)>& removed);

// Tells `removed` of each name that would go if `path` were replaced. False if any has to be
// spared.
bool may_remove_tree(const Directory& destination, const std::string& path, const Policy& policy,
                     IoWatchdog& watchdog, const std::function<void(const std::string&)>& removed);

// Whether `path`, which has this `status`, is one of `places`.
bool is_one_of(const Directory& root, const std::string& path, const Status& status,
               const FileIdentitySet& places);

}  // namespace weightcast
