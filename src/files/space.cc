#include "files/space.h"

#include <fmt/core.h>

#include "base/fail.h"
#include "base/strings.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A job that is silent for less may only be frozen, and is not ours to end.
constexpr std::chrono::hours kDeadAfter{1};

struct Holdup {
  Destination::Leftover leftover;
  Room room;
  bool is_for_site = false;
};

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which the length of a path bounds
void measure(const Directory& root, const std::string& path, Room& room, IoWatchdog& watchdog) {
  watchdog.step();
  const auto status = root.status(path, Links::stop);
  if (!status) return;
  ++room.files;
  room.bytes += status->size - status->hole_bytes;
  if (!status->is_directory() || !root.is_readable(path)) return;
  for (const std::string& name : root.names(path))
    measure(root, join_path(path, name), room, watchdog);
}

std::vector<Holdup> find_holdups(const Destination& destination, IoWatchdog& watchdog) {
  std::vector<Holdup> holdups;
  for (const Destination::Leftover& leftover : destination.leftovers_nearby(watchdog)) {
    Holdup holdup{.leftover = leftover, .is_for_site = destination.is_meant_by(leftover)};
    try {
      measure(*leftover.anchor, leftover.area.name.text(), holdup.room, watchdog);
    } catch (const Failure&) {
      watchdog.step();  // otherwise its job has just published it
    }
    if (holdup.room.files > 1) holdups.push_back(std::move(holdup));
  }
  return holdups;
}

bool is_dead(const Neighbour& area) {
  return area.owner == Neighbour::Owner::gone ||
         (area.owner == Neighbour::Owner::silent && area.silence > kDeadAfter);
}

}  // namespace

void require_space(const Destination& destination, Room needed, IoWatchdog& watchdog) {
  FreeSpace free = destination.free_space();
  const auto fits = [&] { return needed.bytes <= free.bytes && needed.files <= free.files; };
  if (fits()) return;

  std::vector<std::string> left;
  for (const auto& [leftover, room, is_for_site] : find_holdups(destination, watchdog)) {
    const bool dead = is_dead(leftover.area);
    if (dead && !destination.marked()) {
      free.bytes += std::min(room.bytes, UINT64_MAX - free.bytes);
      free.files += std::min(room.files, UINT64_MAX - free.files);
    } else if (dead && !is_for_site) {
      leftover.remove(watchdog);
      free = destination.free_space();
    } else {
      left.push_back(fmt::format("{} ({})", leftover.anchor->path(leftover.area.name.text()),
                                 format_size(room.bytes)));
    }
    if (fits()) return;
  }
  std::string cause =
      needed.bytes > free.bytes
          ? fmt::format("not enough space: {} ({} bytes) needed, {} ({} bytes) free",
                        format_size(needed.bytes), needed.bytes, format_size(free.bytes),
                        free.bytes)
          : fmt::format("not enough inodes: {} needed, {} free", needed.files, free.files);
  std::string remedy = "make room there or choose another disk, then run again";
  if (!left.empty()) {
    cause += ", and other jobs have staging areas there: " + list_some(left);
    remedy = "remove those whose jobs have ended, or " + remedy;
  }
  fail_at(ErrorCode::destination, destination.path(), std::move(cause), std::move(remedy));
}

}  // namespace weightcast
