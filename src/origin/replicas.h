// Several origins that are meant to hold the same files.
#pragma once

#include "origin/origin.h"

namespace weightcast {

using DropOrigin = std::function<void(const Origin&, const Error&)>;

// Lists all origins at once. The first that answers says what the files are, and each other is kept
// if it has the same names and sizes, and the same bytes at a few places. `drop` hears of the rest.
// Throws the first origin's failure if none answers.
Catalog list_replicas(const Origins& origins, const Selection& selection, const WaitLimits& wait,
                      const DropOrigin& drop);
// The comparing of bytes alone.
void drop_differing_replicas(Catalog& catalog, const Origins& origins, const WaitLimits& wait,
                             const DropOrigin& drop);

[[noreturn]] void fail_other_content(const Origin& origin, const std::string& path);

}  // namespace weightcast
