#include "base/memory.h"

#include <algorithm>
#include <optional>
#include <sstream>

#include "base/system.h"

namespace weightcast {
namespace {

std::optional<std::uint64_t> leading_number(const std::string& text) {
  std::uint64_t number = 0;
  return std::istringstream(text) >> number ? std::optional(number) : std::nullopt;
}

// A control group is also bound by each one above it.
std::uint64_t lowest_limit(const std::string& mount, std::string_view group, const char* file) {
  std::uint64_t lowest = UINT64_MAX;
  for (;; group = group.substr(0, group.rfind('/'))) {
    const std::string limit = read_kernel_file(mount + std::string(group) + "/" + file);
    lowest = std::min(lowest, leading_number(limit).value_or(UINT64_MAX));
    if (!group.starts_with('/')) return lowest;
  }
}

}  // namespace

std::uint64_t page_cache_room(const std::string& root) {
  constexpr std::string_view kAvailable = "MemAvailable:";
  std::uint64_t room = UINT64_MAX;
  const std::string memory = read_kernel_file(root + "/proc/meminfo");
  if (const std::size_t at = memory.find(kAvailable); at != std::string::npos) {
    if (const auto kib = leading_number(memory.substr(at + kAvailable.size()))) room = *kib << 10U;
  }
  std::istringstream groups(read_kernel_file(root + "/proc/self/cgroup"));
  for (std::string number, controller, group; std::getline(groups, number, ':') &&
                                              std::getline(groups, controller, ':') &&
                                              std::getline(groups, group);) {
    if (controller.empty()) {
      room = std::min(room, lowest_limit(root + "/sys/fs/cgroup", group, "memory.max"));
    } else if (controller == "memory") {
      room = std::min(room,
                      lowest_limit(root + "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return room;
}

}  // namespace weightcast
