// A staging area's name is its whole record, so that the record appears and disappears with the
// area in one step, and no kill can leave one without the other. Format version 1:
//
//   .weightcast-staging-v1-SITE-KERNEL-PIDNS-PID-STARTED-JOB-RANK[.STATE]
//
// with every number in hexadecimal. The area's content is a part of the tree under its final paths,
// and none of it is trusted.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/manifest.h"

namespace weightcast {

enum class AreaState : std::uint8_t {
  owned,   // in use, unless its process has died
  free,    // its process let go of it
  fenced,  // taken from a silent process, which may still write to files that it has open
  turn,    // no files: its process is publishing, or about to
};

struct AreaName {
  std::uint64_t destination =
      0;  // 0 inside the destination; beside it, a hash of the destination's name
  std::uint64_t kernel = 0;
  std::uint64_t pid_namespace = 0;
  std::uint64_t pid = 0;
  std::uint64_t started = 0;  // the process's start time, which tells it from a later one
  std::uint64_t job = 0;
  std::uint64_t rank = 0;
  AreaState state = AreaState::owned;

  bool operator==(const AreaName&) const = default;

  static AreaName for_this_process(std::uint64_t destination, std::uint64_t job, Rank rank);
  // Empty for any other name, one of a later format included.
  static std::optional<AreaName> parse(std::string_view name);
  [[nodiscard]] std::string text() const;
  [[nodiscard]] AreaName with(AreaState other) const;

  // Empty if the process is one that we cannot see.
  [[nodiscard]] std::optional<bool> process_lives() const;
};

}  // namespace weightcast
