#include "files/area_name.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr std::string_view kVersion = "v1-";
constexpr auto kSuffixes = std::to_array<std::string_view>({"", ".free", ".fenced", ".turn"});

// The start time of a process that can still write, from proc(5).
std::optional<std::uint64_t> start_time(std::uint64_t pid) {
  const std::string stat = read_kernel_file(fmt::format("/proc/{}/stat", pid));
  const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
  constexpr std::size_t kState = 1;
  constexpr std::size_t kThreads = 18;
  constexpr std::size_t kStartTime = 20;
  if (fields.size() <= kStartTime) return std::nullopt;
  if (fields[kState] == "Z" && fields[kThreads] == "1") return std::nullopt;
  return parse_unsigned(fields[kStartTime]);
}

}  // namespace

AreaName AreaName::for_this_process(std::uint64_t destination, std::uint64_t job, Rank rank) {
  const auto pid = static_cast<std::uint64_t>(::getpid());
  return {.destination = destination,
          .kernel = kernel_identity(),
          .pid_namespace = namespace_identity("pid"),
          .pid = pid,
          .started = start_time(pid).value_or(0),
          .job = job,
          .rank = rank};
}

std::optional<AreaName> AreaName::parse(std::string_view name) {
  if (!is_reserved_name(name)) return std::nullopt;
  name.remove_prefix(kStagingPrefix.size());
  if (!name.starts_with(kVersion)) return std::nullopt;
  name.remove_prefix(kVersion.size());

  const std::size_t dot = std::min(name.find('.'), name.size());
  const auto* const suffix = std::ranges::find(kSuffixes, name.substr(dot));
  const auto numbers = split(name.substr(0, dot), '-');
  AreaName area{.state = static_cast<AreaState>(suffix - kSuffixes.begin())};
  const std::array fields{&area.destination, &area.kernel, &area.pid_namespace, &area.pid,
                          &area.started,     &area.job,    &area.rank};
  if (suffix == kSuffixes.end() || numbers.size() != fields.size()) return std::nullopt;
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto number = parse_unsigned(numbers[i], 16);
    if (!number || fmt::format("{:x}", *number) != numbers[i]) return std::nullopt;
    *fields.at(i) = *number;
  }
  return area;
}

std::string AreaName::text() const {
  return fmt::format("{}{}{:x}-{:x}-{:x}-{:x}-{:x}-{:x}-{:x}{}", kStagingPrefix, kVersion,
                     destination, kernel, pid_namespace, pid, started, job, rank,
                     kSuffixes.at(static_cast<std::size_t>(state)));
}

AreaName AreaName::with(AreaState other) const {
  AreaName name = *this;
  name.state = other;
  return name;
}

std::optional<bool> AreaName::process_lives() const {
  if (started == 0 || pid_namespace != namespace_identity("pid")) return std::nullopt;
  return start_time(pid) == started;
}

}  // namespace weightcast
