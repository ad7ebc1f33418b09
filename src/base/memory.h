#pragma once

#include <cstdint>
#include <string>

namespace weightcast {

// How many bytes of files the page cache could keep for this process: what the machine has
// available, within the limits of the process's control groups. Unlimited if the kernel does not
// say. `root` is where /proc and /sys are.
std::uint64_t page_cache_room(const std::string& root = "");
// How many more it could take for itself, which is less by what its control groups have taken.
std::uint64_t available_memory(const std::string& root = "");

}  // namespace weightcast
