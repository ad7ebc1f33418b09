// Which addresses a member advertises, and in which order a peer tries them.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/roster.h"
#include "net/socket.h"

namespace weightcast {

struct HostPort {
  std::string host;
  std::optional<std::uint16_t> port;
};

// "HOST", "HOST:PORT", "::1" or "[::1]:PORT". Throws Failure (usage).
HostPort parse_host_port(std::string_view text);

// "PORT", which is on `usual.ip`, or "IP[:PORT]". `option` is for the error. Throws Failure
// (usage).
Endpoint parse_listen_address(const std::string& text, const Endpoint& usual,
                              std::string_view option);

// The addresses of a name, by the system's resolver. Blocks. Throws Failure (network).
std::vector<std::string> resolve_host(const std::string& host);

// This machine's addresses on interfaces that are up, without loopback and link-local ones.
// `selection` holds interface names and subnets; if it is not empty and nothing matches, this
// throws Failure (usage).
std::vector<InterfaceAddress> local_addresses(const std::vector<std::string>& selection);

// Empty unless it is an IPv4 or IPv6 address.
std::string ip_text(const sockaddr* address);
// An empty `ip` counts too, since only this machine is reached without one.
bool is_loopback_ip(std::string_view ip);

// Whether `ip` lies in the subnet of `address`.
bool in_subnet(const InterfaceAddress& address, const std::string& ip);

// Names the subnet of the fastest of these. Empty if there is none.
std::string main_subnet(const std::vector<InterfaceAddress>& addresses);

// Where `self` should look for `peer`, best first: by the speed of the slower end, then on a shared
// subnet, then by the larger MTU, then off the management network. An address that both have, as
// docker0's often is, cannot lead to the peer and is left out.
std::vector<Endpoint> rank_endpoints(const Contact& self, const Contact& peer);

}  // namespace weightcast
