// Lists of hosts. The parsers that users call are in weightcast/text.h.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weightcast {

// "b" of "user@b".
std::string_view without_user(std::string_view host);

// The content of a host file. `path` is for errors.
std::vector<std::string> parse_host_file(std::string_view text, const std::string& path);

struct HostSplit {
  std::optional<std::string> own_name;  // what the list calls this machine, if it is in it
  std::vector<std::string> others;
};

// Blocks on the resolver, for a few seconds at most. Taking this machine for another costs only a
// second process on it, which then shares its destination.
HostSplit split_off_this_machine(const std::vector<std::string>& listed);

}  // namespace weightcast
