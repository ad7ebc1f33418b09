// Whether files fit on a destination's disk. These calls block.
#pragma once

#include <cstdint>

#include "base/io_watchdog.h"
#include "files/destination.h"

namespace weightcast {

struct Room {
  std::uint64_t bytes = 0;
  std::uint64_t files = 0;
};

// If there is too little, it first removes what dead jobs have staged for other destinations in
// the same folder. A dry run, which has no staging area, only counts on that. Throws Failure
// (destination) with the needed and the free amounts, and the staging areas that are left.
void require_space(const Destination& destination, Room needed, IoWatchdog& watchdog);

}  // namespace weightcast
