// Lists of hosts. The parsers that users call are in weightcast/text.h.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weightcast {

// "b" of "user@b".
std::string_view without_user(std::string_view host);

// A listed host is [USER@]HOST[:PORT]. An IPv6 address has brackets only before a port.
struct Login {
  std::string target;  // [USER@]HOST
  std::optional<std::uint16_t> port;
};
Login login_of(std::string_view listed);

// The content of a host file. `path` is for errors. The hosts' localities are added to
// `localities`.
std::vector<std::string> parse_host_file(std::string_view text, const std::string& path,
                                         std::map<std::string, std::string>* localities = nullptr);

// Checked and expanded, as parse_host_list() would.
std::vector<std::string> distinct_hosts(const std::vector<std::string>& listed);

}  // namespace weightcast
