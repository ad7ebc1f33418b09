#include "base/exhaustion.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>

#include "base/fail.h"
#include "base/fd.h"
#include "base/system.h"
#include "base/threads.h"

namespace weightcast {
namespace {

// ", ulimit -u is 4", or empty if there is no such limit. `unit` is the shell's.
std::string stated_limit(int resource, char flag, rlim_t unit) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return fmt::format(", ulimit -{} is {}", flag, limit.rlim_cur / unit);
}

std::string memory_limits() {
  return stated_limit(RLIMIT_AS, 'v', 1024) + stated_limit(RLIMIT_DATA, 'd', 1024);
}

std::string in_brackets(const std::string& limits) {
  return limits.empty() ? "" : fmt::format(" ({})", limits.substr(2));
}

}  // namespace

Error no_thread_error() {
  std::string limits = stated_limit(RLIMIT_NPROC, 'u', 1);
  if (const std::string most = read_kernel_file("/sys/fs/cgroup/pids.max");
      !most.empty() && most != "max") {
    limits += ", the container's pids.max is " + most;
  }
  return make_error(
      ErrorCode::internal, "cannot start a thread" + in_brackets(limits + memory_limits()),
      "raise the limit on processes and threads (ulimit -u, or the container's pids limit), or the "
      "one on memory for their stacks; a lower --buffers needs fewer");
}

Error no_memory_error() {
  return make_error(ErrorCode::internal, "out of memory" + in_brackets(memory_limits()),
                    "raise the limit on this process's memory, or lower --buffers");
}

std::string open_files_remedy() {
  return fmt::format("raise the limit on open files (ulimit -n), which is {}", open_files_limit());
}

std::optional<Error> find_exhaustion() {
  try {
    // A socket pair, as resolvers make, takes two.
    const Fd first(::open("/", O_PATH | O_CLOEXEC));
    const Fd second(::open("/", O_PATH | O_CLOEXEC));
    if (!second) fail_system(ErrorCode::internal, errno, "open a socket", "");
    start_thread([] {}).join();
  } catch (const Failure& failure) {
    return failure.error();
  }
  return std::nullopt;
}

}  // namespace weightcast
