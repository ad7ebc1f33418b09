#include "transport/tcp/congestion.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace weightcast {

void avoid_bbr_nearby(int socket) {
  constexpr std::uint32_t kNearbyMicroseconds = 2000;
  constexpr std::string_view kInstead = "cubic";
  std::array<char, 16> name{};
  socklen_t name_size = name.size();
  tcp_info info{};
  socklen_t info_size = sizeof info;
  if (::getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &name_size) == 0 &&
      std::string_view(name.data(), name.size()).starts_with("bbr") &&
      ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &info_size) == 0 &&
      info.tcpi_min_rtt < kNearbyMicroseconds) {
    ::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, kInstead.data(), kInstead.size());
  }
}

}  // namespace weightcast
