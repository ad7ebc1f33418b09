#pragma once

#include "live/live_member.h"
#include "live/live_node.h"
#include "weightcast/live.h"

namespace weightcast {

PublisherStatus status_of(const LiveNodes& nodes, const LiveMember& own);

// All text is safe to print. The reports end with a line feed.
std::string status_text(const PublisherStatus& status, const Peer& publisher);
std::string status_json(const PublisherStatus& status, const Peer& publisher);
// Each like "n3 (pid 71) has version 6".
std::vector<std::string> those_behind(const PublisherStatus& status);

}  // namespace weightcast
