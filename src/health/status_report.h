// A GroupStatus, for people and for programs. All text is safe to print, and ends with a line feed.
#pragma once

#include <string>

#include "core/status.h"

namespace weightcast {

// Ranks that are alike share a line, unless `verbose`.
std::string status_text(const GroupStatus& status, bool verbose);
std::string status_json(const GroupStatus& status);

// One line for MONITOR. `event` is "joined", "silent", "recovered" or "dead".
std::string event_line(const Peer& peer, Rank rank, std::string_view event, bool json);

}  // namespace weightcast
