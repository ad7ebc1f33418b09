#include "store/space.h"

#include <fmt/core.h>

#include "base/fail.h"
#include "base/strings.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A job that is silent for less may only be frozen, and is not ours to end.
constexpr std::chrono::hours kDeadAfter{1};

struct Holdup {
  Site::Leftover leftover;
  Room room;
  bool is_for_site = false;
};

// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which the length of a path bounds
void measure(const Directory& root, const std::string& path, Room& room, Activity& activity) {
  activity.step();
  const auto status = root.status(path, Links::stop);
  if (!status) return;
  ++room.files;
  room.bytes += status->size - status->hole_bytes;
  if (!status->is_directory() || !root.is_readable(path)) return;
  for (const std::string& name : root.names(path))
    measure(root, join_path(path, name), room, activity);
}

std::vector<Holdup> find_holdups(const Site& site, Activity& activity) {
  std::vector<Holdup> holdups;
  for (const Site::Leftover& leftover : site.leftovers_nearby(activity)) {
    Holdup holdup{.leftover = leftover, .is_for_site = site.is_meant_by(leftover)};
    try {
      measure(*leftover.anchor, leftover.area.name.text(), holdup.room, activity);
    } catch (const Failure&) {
      activity.step();  // otherwise its job has just published it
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

void require_space(const Site& site, Room needed, Activity& activity) {
  FreeSpace free = site.free_space();
  const auto fits = [&] { return needed.bytes <= free.bytes && needed.files <= free.files; };
  if (fits()) return;

  std::vector<std::string> left;
  for (const auto& [leftover, room, is_for_site] : find_holdups(site, activity)) {
    const bool dead = is_dead(leftover.area);
    if (dead && !site.marked()) {
      free.bytes += std::min(room.bytes, UINT64_MAX - free.bytes);
      free.files += std::min(room.files, UINT64_MAX - free.files);
    } else if (dead && !is_for_site) {
      leftover.remove(activity);
      free = site.free_space();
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
  fail_at(ErrorCode::destination, site.path(), std::move(cause), std::move(remedy));
}

}  // namespace weightcast
