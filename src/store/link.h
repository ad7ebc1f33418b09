// --link. These calls block, and throw Failure (destination).
#pragma once

#include <string>

#include "store/site.h"

namespace weightcast {

// Throws unless point_link() may take this path. `source` is the member's own folder, if it has
// one.
void check_link_path(const std::string& link, const Site& site, const std::string& source);
// Replaces `link` in one step, so that a reader finds either the old target or the new.
void point_link(const std::string& link, const Site& site, bool sync);

}  // namespace weightcast
