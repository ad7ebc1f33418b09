// --link. These calls block, throw Failure (destination), and do nothing if there is no link.
#pragma once

#include <string>

#include "files/destination.h"
#include "files/scanner.h"

namespace weightcast {

struct LinkOrder {
  std::string path;
  // Other members have this link. So a folder in its place is a copy that a new node took of what
  // the link led to, and not a slip of the user's.
  bool displaces_folder = false;
};

// Absolute, with every link followed but this one, which points at the previous version.
std::string locate_link(std::string_view link);
bool link_exists(const std::string& link);
// Throws unless point_link() may take this path. `source` is the member's own, if it has one.
void check_link_path(const LinkOrder& link, const Destination& destination,
                     const SourceFacts* source, const Warn& warn);
// Replaces the link in one step, so that a reader finds either the old target or the new.
void point_link(const LinkOrder& link, const Destination& destination, bool sync);

}  // namespace weightcast
