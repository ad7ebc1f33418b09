// Errors for what this process may have no more of. Each names the limits that are set.
#pragma once

#include <optional>
#include <string>

#include "weightcast/error.h"

namespace weightcast {

Error no_thread_error();
Error no_memory_error();
// For EMFILE and ENFILE.
std::string open_files_remedy();

// For a library that reports the lack of a thread or a descriptor as something else: tries both.
std::optional<Error> find_exhaustion();

}  // namespace weightcast
