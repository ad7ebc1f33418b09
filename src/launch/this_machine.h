// Finding this machine in a list of hosts.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace weightcast {

struct HostSplit {
  std::optional<std::string> own_name;  // what the list calls this machine, if it is in it
  std::vector<std::string> others;
};

// Blocks on the resolver, for a few seconds at most. Taking this machine for another costs only a
// second process on it, which then shares its destination.
HostSplit split_off_this_machine(const std::vector<std::string>& hosts);

}  // namespace weightcast
