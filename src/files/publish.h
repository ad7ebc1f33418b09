// Making assembled files visible. These calls block, and throw Failure (destination).
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/io_watchdog.h"
#include "files/file_sink.h"
#include "weightcast/report.h"

namespace weightcast {

struct Publication {
  std::uint64_t files_written = 0;
  std::uint64_t files_removed = 0;
  std::vector<Change> changes;
};

// Every entry must be finished, and every source sealed. A new destination appears in one rename.
// Into an existing one each file is renamed, while other jobs wait their turn. Once the first name
// has changed, a request to stop is ignored.
//
// A dry run only reports. `changes` is cut short at about `most_change_bytes` of paths.
Publication publish(FileSink& sink, std::size_t most_change_bytes, IoWatchdog& watchdog);

}  // namespace weightcast
