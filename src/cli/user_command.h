#pragma once

#include "console.h"

namespace weightcast::cli {

// As in a shell.
inline constexpr int kCannotRun = 126;
inline constexpr int kNotFound = 127;
inline constexpr int kKilledBy = 128;
inline constexpr int kTimedOut = 124;  // as with timeout(1)

using Variables = std::map<std::string, std::string>;

// Runs what the user has written after "--", with no shell, and passes an interruption on to it.
// Returns its exit status, as a shell would give it.
int run_command(const std::vector<std::string>& words, const Variables& added,
                std::optional<Seconds> limit, const Cancellation& interruption, Console& console);

}  // namespace weightcast::cli
