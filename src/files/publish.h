// Making assembled files visible. These calls block, and throw Failure (destination).
#pragma once

#include "base/io_watchdog.h"
#include "files/file_sink.h"
#include "weightcast/report.h"

namespace weightcast {

// Every entry must be finished, and every source sealed. A new destination appears in one rename.
// Into an existing one each file is renamed, while other jobs wait their turn. Once the first name
// has changed, a request to stop is ignored.
//
// A dry run only reports. `changes` is cut short at about `most_change_bytes` of paths.
msg::Published publish_files(const FileSink& sink, std::size_t most_change_bytes,
                             IoWatchdog& watchdog);

}  // namespace weightcast
