#include "base/system.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <mutex>
#include <thread>

#include "base/digest.h"
#include "base/fail.h"
#include "base/fd.h"
#include "base/strings.h"
#include "weightcast/text.h"

namespace weightcast {

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): see set_unless_set()
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool is_switched_on(const std::optional<std::string>& value) {
  return value && value != "0" && lower_case(*value) != "false";
}

std::string expand_path(std::string_view path) {
  std::string expanded;
  if (path.starts_with('~')) {
    const std::string user(path.substr(1, path.find('/') - 1));
    auto home = user.empty() ? environment_variable("HOME") : std::nullopt;
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 4096> room{};
    if (!home && user.empty()) ::getpwuid_r(::getuid(), &entry, room.data(), room.size(), &found);
    if (!user.empty()) ::getpwnam_r(user.c_str(), &entry, room.data(), room.size(), &found);
    if (found != nullptr) home = entry.pw_dir;
    if (home) path.remove_prefix(1 + user.size());
    expanded = home.value_or("");
  }
  constexpr std::string_view kInNames =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  while (!path.empty()) {
    const std::size_t start = path.starts_with("${") ? 2 : 1;
    const std::string name(path.substr(start, path.find_first_not_of(kInNames, start) - start));
    const bool is_whole = start == 1 || path.substr(start + name.size()).starts_with('}');
    const auto value =
        path.starts_with('$') && is_whole ? environment_variable(name.c_str()) : std::nullopt;
    expanded += value.value_or(std::string(1, path.front()));
    path.remove_prefix(value ? (2 * start) - 1 + name.size() : 1);
  }
  return expanded;
}

std::optional<std::string> path_variable(const char* name) {
  const auto path = environment_variable(name);
  return path ? std::optional(expand_path(*path)) : std::nullopt;
}

// setenv() may free the array that a reader is walking. This puts a longer one in its place, and
// frees nothing.
void set_unless_set(const char* name, std::string_view value) {
  struct Kept {
    std::string variable;
    std::vector<char*> all;
  };
  static std::mutex mutex;
  static auto* const kKept = new std::list<Kept>;
  const std::scoped_lock lock(mutex);
  if (std::getenv(name) != nullptr) return;  // NOLINT(concurrency-mt-unsafe): as above
  Kept& kept = kKept->emplace_back(Kept{.variable = fmt::format("{}={}", name, value)});
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable)
    kept.all.push_back(*variable);
  kept.all.insert(kept.all.end(), {kept.variable.data(), nullptr});
  std::atomic_ref(environ).store(kept.all.data());
}

std::string local_host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

std::string read_small_file(const std::string& path, std::size_t most, ErrorCode code,
                            std::string_view what) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> piece{};
  while (text.size() <= most) {
    const ssize_t size = file ? ::read(file.get(), piece.data(), piece.size()) : -1;
    if (size == 0) return text;
    if (size < 0) {
      const int number = errno;
      fail_system(code, number, fmt::format("read {}", what), path);
    }
    text.append(piece.data(), static_cast<std::size_t>(size));
  }
  fail_at(code, path, fmt::format("this is past the limit of {} for {}", format_size(most), what),
          "check that it is the right file");
}

std::string read_kernel_file(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> text{};
  const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : 0;
  return std::string(trim({text.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))}));
}

std::int64_t wall_time_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::optional<std::string> user_cache_folder() {
  if (auto folder = path_variable("XDG_CACHE_HOME")) return folder;
  const auto home = environment_variable("HOME");
  return home ? std::optional(join_path(*home, ".cache")) : std::nullopt;
}

// umask() cannot be read without being set, which would race with other threads.
std::uint32_t process_umask() {
  const std::string status = read_kernel_file("/proc/self/status");
  for (const std::string_view line : split(status, '\n')) {
    if (line.starts_with("Umask:"))
      return static_cast<std::uint32_t>(parse_unsigned(trim(line.substr(6)), 8).value_or(022));
  }
  return 022;
}

std::size_t usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return std::thread::hardware_concurrency();
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

std::vector<std::string> names_in_folder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& item : std::filesystem::directory_iterator(path, unreadable))
    names.push_back(item.path().filename());
  std::ranges::sort(names);
  return names;
}

std::optional<std::uint64_t> lockable_bytes() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return std::nullopt;
  return limit.rlim_cur;
}

std::uint64_t kernel_identity() {
  static const std::uint64_t kIdentity = [] {
    const std::string boot = read_kernel_file("/proc/sys/kernel/random/boot_id");
    // Without /proc, being like no other process is the safe answer.
    return boot.empty() ? random_number() : stable_hash(boot);
  }();
  return kIdentity;
}

std::uint64_t namespace_identity(const std::string& kind) {
  struct stat status{};
  if (::stat(("/proc/self/ns/" + kind).c_str(), &status) != 0) return random_number();
  return chain({.low = kernel_identity()}, {.low = status.st_ino}).low;
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  if (::getentropy(bytes.data(), count) != 0) {
    fail_system(ErrorCode::internal, errno, "get random bytes", "");
  }
  return bytes;
}

std::uint64_t random_number() { return stable_hash(random_bytes(16)); }

std::uint64_t open_files_limit() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : 0;
}

std::uint64_t allow_open_files(std::uint64_t wanted) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted) return wanted;
  limit.rlim_cur = std::min<rlim_t>(wanted, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

}  // namespace weightcast
