#include "net/addresses.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <memory>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

// 4 or 16 bytes, or none if the text is no address.
std::vector<unsigned char> ip_bytes(const std::string& ip) {
  const bool v6 = ip.find(':') != std::string::npos;
  std::vector<unsigned char> bytes(v6 ? 16 : 4);
  if (::inet_pton(v6 ? AF_INET6 : AF_INET, ip.c_str(), bytes.data()) != 1) bytes.clear();
  return bytes;
}

std::uint8_t prefix_bits(const sockaddr* mask) {
  int bits = 0;
  for (const unsigned char byte : ip_bytes(ip_text(mask))) bits += std::popcount(byte);
  return static_cast<std::uint8_t>(bits);
}

// A bond, a VLAN or a bridge counts if a card lies below it. A veth pair claims 10 Gbit/s.
bool has_hardware(const std::filesystem::path& top) {
  std::error_code error;
  for (std::vector devices{top}; !devices.empty();) {
    const std::filesystem::path device = std::move(devices.back());
    devices.pop_back();
    if (std::filesystem::exists(device / "device", error)) return true;
    for (const auto& item : std::filesystem::directory_iterator(device, error)) {
      if (item.path().filename().string().starts_with("lower_")) devices.push_back(item.path());
    }
  }
  return false;
}

std::uint32_t device_number(const std::string& device, std::string_view name) {
  return static_cast<std::uint32_t>(
      parse_unsigned(read_kernel_file(join_path(device, name))).value_or(0));
}

std::set<std::string> default_route_interfaces() {
  std::set<std::string> names;
  const std::string table = read_kernel_file("/proc/self/net/route");
  for (const std::string_view line : split(table, '\n')) {
    const auto columns = split(line, '\t');
    if (columns.size() > 1 && columns[1] == "00000000") names.emplace(columns[0]);
  }
  return names;
}

bool is_selected(const std::string& name, const std::string& ip, const std::string& choice) {
  const auto parts = split(choice, '/');
  const std::string network(parts.front());
  const auto bits = parts.size() == 2 ? parse_unsigned(parts[1]) : ip_bytes(network).size() * 8;
  return choice == name || (bits && *bits <= 128 && parts.size() <= 2 &&
                            in_subnet({network, static_cast<std::uint8_t>(*bits)}, ip));
}

}  // namespace

std::string ip_text(const sockaddr* address) {
  if (address == nullptr) return {};
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return {};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  std::array<char, NI_MAXHOST> text{};
  ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

bool is_loopback_ip(std::string_view ip) {
  return ip.empty() || ip == "::1" || ip.starts_with("127.") || ip.starts_with("::ffff:127.");
}

HostPort parse_host_port(std::string_view text) {
  std::string_view host = trim(text);
  std::optional<std::string_view> port;
  const std::size_t colon = host.rfind(':');
  if (colon != std::string_view::npos &&
      (colon == host.find(':') || host.substr(0, colon).ends_with(']'))) {
    port = host.substr(colon + 1);
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const std::uint64_t number = port ? parse_unsigned(*port).value_or(0) : 1;
  if (host.empty() || number == 0 || number > UINT16_MAX) {
    fail(ErrorCode::usage, fmt::format("'{}' is not an address", text),
         "write HOST or HOST:PORT, with a port from 1 to 65535");
  }
  HostPort result{.host = std::string(host)};
  if (port) result.port = static_cast<std::uint16_t>(number);
  return result;
}

Endpoint parse_listen_address(const std::string& text, const Endpoint& usual,
                              std::string_view option) {
  if (const auto port = parse_unsigned(text); port && *port <= UINT16_MAX)
    return {usual.ip, static_cast<std::uint16_t>(*port)};
  const bool any_port =
      text.ends_with(":0") && (text.starts_with('[') || std::ranges::count(text, ':') == 1);
  const HostPort address = parse_host_port(any_port ? text.substr(0, text.size() - 2) : text);
  const std::string ip = address.host == "localhost" ? "127.0.0.1" : address.host;
  if (!in_subnet({.ip = ip}, ip)) {
    fail(ErrorCode::usage, fmt::format("{}: '{}' is not an IP address", option, ip),
         fmt::format("write it like 127.0.0.1:{}, or 0.0.0.0 for every interface", usual.port));
  }
  return {.ip = ip, .port = any_port ? std::uint16_t{0} : address.port.value_or(usual.port)};
}

std::vector<std::string> resolve_host(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int status = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); status != 0) {
    fail(ErrorCode::network, fmt::format("unknown host '{}': {}", host, ::gai_strerror(status)),
         "check the spelling, or give its IP address");
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  std::vector<std::string> ips;
  for (const addrinfo* item = found; item != nullptr; item = item->ai_next) {
    ips.push_back(ip_text(item->ai_addr));
  }
  return ips;
}

std::vector<InterfaceAddress> local_addresses(const std::vector<std::string>& selection) {
  ifaddrs* found = nullptr;
  if (::getifaddrs(&found) != 0) fail_system(ErrorCode::network, errno, "list the interfaces", "");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(found, ::freeifaddrs);
  const std::set<std::string> management = default_route_interfaces();

  std::vector<InterfaceAddress> addresses;
  std::vector<std::string> offered;
  bool matched = selection.empty();
  for (const ifaddrs* item = found; item != nullptr; item = item->ifa_next) {
    const std::string name = item->ifa_name;
    const std::string ip = ip_text(item->ifa_addr);
    if (ip_bytes(ip).empty() || ip.starts_with("fe80:") || (item->ifa_flags & IFF_UP) == 0)
      continue;
    offered.push_back(fmt::format("{} ({})", name, ip));
    if (!selection.empty() && std::ranges::none_of(selection, [&](const std::string& choice) {
          return is_selected(name, ip, choice);
        })) {
      continue;
    }
    matched = true;
    if ((item->ifa_flags & IFF_LOOPBACK) != 0) continue;
    const std::string device = "/sys/class/net/" + name.substr(0, name.find(':'));
    addresses.push_back(
        {.ip = ip,
         .prefix_bits = prefix_bits(item->ifa_netmask),
         .speed_mbit = has_hardware(device) ? std::max(device_number(device, "speed"), 1U) : 0,
         .mtu = device_number(device, "mtu"),
         .management = management.contains(name)});
  }
  if (!matched) {
    fail(ErrorCode::usage, "no interface matches --interface " + list_some(selection),
         "choose from " + list_some(offered));
  }
  return addresses;
}

bool in_subnet(const InterfaceAddress& address, const std::string& ip) {
  const auto ours = ip_bytes(address.ip);
  const auto theirs = ip_bytes(ip);
  if (ours.empty() || ours.size() != theirs.size()) return false;
  for (std::size_t bit = 0; bit < std::min<std::size_t>(address.prefix_bits, ours.size() * 8);
       ++bit) {
    if (((ours[bit / 8] ^ theirs[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::string main_subnet(const std::vector<InterfaceAddress>& addresses) {
  const auto best = std::ranges::max_element(addresses, {}, [](const InterfaceAddress& address) {
    return std::pair(address.speed_mbit, address.management);
  });
  if (best == addresses.end()) return {};
  std::vector<unsigned char> bytes = ip_bytes(best->ip);
  for (std::size_t bit = best->prefix_bits; bit < bytes.size() * 8; ++bit)
    bytes[bit / 8] &= static_cast<unsigned char>(~(0x80U >> (bit % 8)));
  return to_hex(std::string(bytes.begin(), bytes.end()));
}

std::vector<Endpoint> rank_endpoints(const Contact& self, const Contact& peer) {
  if (!peer.only_ip.empty()) return {{.ip = peer.only_ip, .port = peer.port}};
  if (self.network == peer.network) return {{.ip = "127.0.0.1", .port = peer.port}};

  std::vector<InterfaceAddress> usable = peer.addresses;
  std::erase_if(usable, [&](const InterfaceAddress& theirs) {
    return std::ranges::count(self.addresses, theirs.ip, &InterfaceAddress::ip) > 0;
  });
  const auto fastest = std::ranges::max_element(self.addresses, {}, &InterfaceAddress::speed_mbit);
  std::ranges::stable_sort(usable, std::greater<>(), [&](const InterfaceAddress& theirs) {
    const auto direct = std::ranges::find_if(
        self.addresses, [&](const InterfaceAddress& ours) { return in_subnet(ours, theirs.ip); });
    const bool shared = direct != self.addresses.end();
    const auto route = shared ? direct : fastest;
    const InterfaceAddress& ours = route == self.addresses.end() ? theirs : *route;
    return std::tuple(std::min(ours.speed_mbit, theirs.speed_mbit), shared,
                      std::min(ours.mtu, theirs.mtu),
                      !theirs.management && !(shared && ours.management));
  });

  std::vector<Endpoint> endpoints;
  endpoints.reserve(usable.size());
  for (const InterfaceAddress& address : usable) endpoints.push_back({address.ip, peer.port});
  return endpoints;
}

}  // namespace weightcast
