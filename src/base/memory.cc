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

std::optional<std::uint64_t> number_after(std::string_view key, const std::string& text) {
  const std::size_t at = text.find(key);
  return at == std::string::npos ? std::nullopt : leading_number(text.substr(at + key.size()));
}

// The files of a memory controller, in version 1 or 2 of control groups.
struct MemoryController {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* cache_prefix;  // in memory.stat
};
constexpr MemoryController kControllerV1{"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                         "memory.usage_in_bytes", "\ntotal_"};
constexpr MemoryController kControllerV2{"/sys/fs/cgroup", "memory.max", "memory.current", "\n"};

// Less the page cache, which gives way.
std::uint64_t taken_in(const std::string& folder, const MemoryController& files) {
  std::uint64_t taken = leading_number(read_kernel_file(folder + files.usage)).value_or(0);
  const std::string statistics = read_kernel_file(folder + "memory.stat");
  for (const char* list : {"active_file ", "inactive_file "})
    taken -= std::min(taken,
                      number_after(std::string(files.cache_prefix) + list, statistics).value_or(0));
  return taken;
}

std::uint64_t memory_room(const std::string& root, bool less_taken) {
  const auto kib = number_after("MemAvailable:", read_kernel_file(root + "/proc/meminfo"));
  std::uint64_t room = kib ? *kib << 10U : UINT64_MAX;
  std::istringstream groups(read_kernel_file(root + "/proc/self/cgroup"));
  for (std::string number, controller, path; std::getline(groups, number, ':') &&
                                             std::getline(groups, controller, ':') &&
                                             std::getline(groups, path);) {
    if (!controller.empty() && controller != "memory") continue;
    const MemoryController& files = controller.empty() ? kControllerV2 : kControllerV1;
    // A control group is also bound by each one above it.
    for (std::string_view group = path;; group = group.substr(0, group.rfind('/'))) {
      const std::string folder = root + files.mount + std::string(group) + "/";
      if (const auto limit = leading_number(read_kernel_file(folder + files.limit)))
        room = std::min(room, *limit - std::min(*limit, less_taken ? taken_in(folder, files) : 0));
      if (!group.starts_with('/')) break;
    }
  }
  return room;
}

}  // namespace

std::uint64_t page_cache_room(const std::string& root) { return memory_room(root, false); }

std::uint64_t available_memory(const std::string& root) { return memory_room(root, true); }

}  // namespace weightcast
