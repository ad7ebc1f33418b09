// The folder in which one job builds its files, and what can be told of other jobs' folders.
// Everything here blocks, and throws Failure (destination).
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/io_watchdog.h"
#include "files/area_name.h"
#include "files/file.h"

namespace weightcast {

// While it is in use, a thread touches the area every second. That is how a process on another
// host tells it from a dead job's, since file locks do not work on every network file system.
class StagingArea : Pinned {
 public:
  StagingArea(std::shared_ptr<const Directory> anchor, const AreaName& name);
  // Never waits for the disk, so it leaves the folder behind. Call release() or discard() first.
  ~StagingArea();

  [[nodiscard]] const AreaName& name() const { return name_; }
  [[nodiscard]] const Directory& anchor() const { return *anchor_; }
  [[nodiscard]] const Directory& tree() const;

  // The present time by the file system's clock, which may be far from ours.
  [[nodiscard]] std::int64_t now_ns() const;
  // Throws if another job took this one for dead.
  void require_still_ours() const;

  // Renames the area to `name` in its anchor. False, with the area still in use, if something is
  // in the way.
  bool become(const std::string& name, std::uint32_t mode, std::optional<std::int64_t> mtime_ns);
  // Leaves what has arrived for the next run. Both do nothing to an area that is gone.
  void release(IoWatchdog& watchdog);
  void discard(IoWatchdog& watchdog);

 private:
  struct Shared;
  void start_heartbeat();
  void stop_heartbeat();

  std::shared_ptr<const Directory> anchor_;
  AreaName name_;
  std::shared_ptr<Shared> shared_;
  std::thread heartbeat_;
};

// Another job's area.
struct Neighbour {
  enum class Owner : std::uint8_t {
    gone,     // certainly: nothing will write to these files again
    silent,   // dead, or frozen
    alive,    // certainly
    unknown,  // on another host or in another container, and heard from lately
  };
  AreaName name;
  Owner owner = Owner::unknown;
  std::int64_t heartbeat_ns = 0;
  Seconds silence{};
};

// Long enough for a busy file server, and short enough to wait out at the end of a run.
inline constexpr std::chrono::seconds kSilentAfter{10};

// This user's areas in `anchor` for one destination or for all, apart from those of `job`.
std::vector<Neighbour> find_neighbours(const Directory& anchor,
                                       std::optional<std::uint64_t> destination, std::uint64_t job,
                                       std::int64_t now_ns);

}  // namespace weightcast
