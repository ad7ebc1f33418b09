#pragma once

#include <memory>
#include <optional>

#include "base/clock.h"
#include "base/pinned.h"
#include "files/destination.h"
#include "files/scanner.h"

namespace weightcast {

// Keeps two jobs from interleaving their renames, without a lock that could outlive its holder.
// Each announces itself and then looks for the other; if both see one, both step back.
class PublishLock : Pinned {
 public:
  // Blocks, and throws Failure if another job keeps its turn for longer than `timeout`.
  PublishLock(const std::shared_ptr<const Directory>& destination, AreaName name, Seconds timeout,
              IoWatchdog& watchdog);
  ~PublishLock();

 private:
  IoWatchdog& watchdog_;
  std::optional<StagingArea> marker_;
};

// Marks the destination once no other job is at work on it, so that what that one fetches is not
// fetched twice. Both step back in the same way. The wait ends with the other job's heartbeat.
std::shared_ptr<Destination> mark_in_turn(const std::string& path, std::uint64_t job, Rank rank,
                                          IoWatchdog& watchdog, const Warn& warn);

}  // namespace weightcast
