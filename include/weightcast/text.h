// Reading what people type, and writing what they read. The parsers throw Failure (usage).
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weightcast/options.h"

namespace weightcast {

// "MAJOR.MINOR.PATCH".
std::string_view version();
// Members can work together only if this is the same.
int protocol_version();

// "64M", "64MiB" (powers of 1,024) or "1.5 GB" (powers of 1,000), in bytes.
std::uint64_t parse_size(std::string_view text);
// A size with an optional "/s", or "400Mbit", in bytes a second.
std::uint64_t parse_rate(std::string_view text);
// "FIRST-LAST", or one port.
PortRange parse_port_range(std::string_view text);

// "a,user@b:2222,gpu[01-16],[fd00::1]", expanded, in order and without duplicates.
std::vector<std::string> parse_host_list(std::string_view text);
// Host lists, one or more a line, as people, MPI and Slurm write them.
std::vector<std::string> read_host_file(const std::string& path);
// Adds them to `hosts`, and the localities that their lines give to `host_localities`.
void add_host_file(GroupOptions& options, const std::string& path);

// "1.50 GiB".
std::string format_size(std::uint64_t bytes);
// Valid UTF-8 that cannot move a cursor or start a line: anything else becomes \xNN.
std::string printable(std::string_view bytes);

}  // namespace weightcast
