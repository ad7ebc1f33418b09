#pragma once

#include "arguments.h"
#include "console.h"

namespace weightcast::cli {

// Returns the exit status of the command that this node's first rank ran.
int run_once_per_node(const OnceCommand& command, const Cancellation& interruption,
                      Console& console);

}  // namespace weightcast::cli
