// What a spec asks for after its pull. These calls block, and throw Failure (destination).
#pragma once

#include "spec/assignment.h"

namespace weightcast {

// Puts the ranges of the files that were wanted only in part in their places.
void place_parked_ranges(const Spec& spec, const Assignment& assignment, bool sync,
                         const WaitLimits& wait);

// One rename, if the final path is new or empty and on the same file system. False if not.
bool rename_to_final(const Spec& spec, bool sync);

// What interrupted runs have parked in targetTempPath.
void remove_stale_parking(const Spec& spec, IoWatchdog& watchdog);
void remove_temp(const Spec& spec, IoWatchdog& watchdog);

}  // namespace weightcast
