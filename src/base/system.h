// Facts about this process and this machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weightcast/error.h"

namespace weightcast {

// Unset and empty are the same.
std::optional<std::string> environment_variable(const char* name);
// For a variable that is a switch: whether it is set, and not to 0 or false.
bool is_switched_on(const std::optional<std::string>& value);
// For a variable that holds a path. "~", "~USER", "$NAME" and "${NAME}" are expanded, as Python's
// tools do, since a manifest or an env file has no shell to do it.
std::optional<std::string> path_variable(const char* name);
std::string expand_path(std::string_view path);
// Unlike setenv(), this is safe while other threads read the environment.
void set_unless_set(const char* name, std::string_view value);
std::string local_host_name();
// Since the Unix epoch.
std::int64_t wall_time_ns();
// Empty if there is no home.
std::optional<std::string> user_cache_folder();

// The whole of a file or pipe that the user named. `what` is for the error, which has this `code`.
std::string read_small_file(const std::string& path, std::size_t most, ErrorCode code,
                            std::string_view what);
// The trimmed text of a small file in /proc or /sys. Empty if it cannot be read.
std::string read_kernel_file(const std::string& path);
std::uint32_t process_umask();
// Those that this process may run on, which a scheduler often narrows.
std::size_t usable_cores();
// Sorted. Empty if the folder cannot be read.
std::vector<std::string> names_in_folder(const std::string& path);
// The limit on locked memory, in bytes. Empty if there is none.
std::optional<std::uint64_t> lockable_bytes();

// Equal for processes under one running kernel.
std::uint64_t kernel_identity();
// Equal for processes that share a kernel and its namespace of one kind ("net" or "pid").
std::uint64_t namespace_identity(const std::string& kind);

// From the kernel's secure generator.
std::string random_bytes(std::size_t count);
std::uint64_t random_number();

// Raises the soft limit on open files to `wanted`, as far as the hard limit allows. Returns how
// many of those it allows.
std::uint64_t allow_open_files(std::uint64_t wanted);
std::uint64_t open_files_limit();

}  // namespace weightcast
