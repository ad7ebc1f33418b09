#include "transport/tcp/congestion.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "core/topology.h"

namespace weightcast {

namespace {

Seconds from_microseconds(std::uint64_t count) { return Seconds(static_cast<double>(count) / 1e6); }

}  // namespace

PathStats path_stats(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      info.tcpi_min_rtt == UINT32_MAX)
    return {};
  return {.round_trip = from_microseconds(info.tcpi_min_rtt),
          .window_limited = from_microseconds(info.tcpi_sndbuf_limited + info.tcpi_rwnd_limited),
          .bytes_acknowledged = info.tcpi_bytes_acked,
          .bytes_resent = info.tcpi_bytes_retrans,
          .bytes_unsent = info.tcpi_notsent_bytes};
}

void choose_congestion_control(int socket) {
  std::array<char, 16> name{};
  socklen_t size = name.size();
  if (::getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size) != 0) return;
  const std::string_view present(name.data(), name.size());
  const Seconds round_trip = path_stats(socket).round_trip;
  std::string_view instead;
  if (present.starts_with("bbr") && round_trip < kNearby) instead = "cubic";
  if (present.starts_with("cubic") && round_trip > kFarAway) instead = "bbr";
  if (instead.empty()) return;
  ::setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, instead.data(),
               static_cast<socklen_t>(instead.size()));
}

bool WindowWatch::wants_more_streams(const std::vector<PathStats>& streams, Clock::time_point now) {
  constexpr double kRoundTripsInPeriod = 8;
  constexpr double kLimitedShare = 0.2;
  constexpr double kLossyShare = 0.003;
  constexpr double kLeastGain = 1.25;
  if (streams.empty() || streams.front().round_trip < kFarAway) return false;
  const Seconds span = now - started_;
  const bool has_changed = std::exchange(streams_, streams.size()) != streams.size();
  if (!has_changed && span < kRoundTripsInPeriod * streams.front().round_trip) return false;
  PathStats sum;
  for (const PathStats& stream : streams) {
    sum.window_limited += stream.window_limited;
    sum.bytes_acknowledged += stream.bytes_acknowledged;
    sum.bytes_resent += stream.bytes_resent;
  }
  const PathStats before = std::exchange(at_start_, sum);
  started_ = now;
  if (!std::exchange(warm_, !has_changed) || has_changed) return false;

  const auto bytes = static_cast<double>(sum.bytes_acknowledged - before.bytes_acknowledged);
  const bool is_held_back =
      sum.window_limited - before.window_limited >
          kLimitedShare * span * static_cast<double>(streams_) ||
      static_cast<double>(sum.bytes_resent - before.bytes_resent) > kLossyShare * bytes;
  if (!is_held_back || bytes / span.count() < kLeastGain * rate_before_) return false;
  rate_before_ = bytes / span.count();
  return true;
}

}  // namespace weightcast
