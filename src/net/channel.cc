#include "net/channel.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/fail.h"
#include "base/threads.h"
#include "net/addresses.h"
#include "net/dialer.h"

namespace weightcast {

namespace {

void wake_up_every(Seconds period, const Fd& socket) {
  const auto microseconds = std::chrono::duration_cast<std::chrono::microseconds>(period).count();
  const timeval limit{.tv_sec = microseconds / 1'000'000, .tv_usec = microseconds % 1'000'000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(socket.get(), SOL_SOCKET, option, &limit, sizeof limit);
}

}  // namespace

Channel::Channel(Socket socket, Seconds period)
    : is_loopback_(is_loopback_ip(socket.remote_ip())),
      version_(socket.version),
      socket_(socket.release()),
      period_(period) {
  wake_up_every(period_, socket_.fd);
}

Channel::Channel(Fd socket) : socket_{std::move(socket)} { wake_up_every(period_, socket_.fd); }

// Silence is counted in periods, so time for which this process was itself stopped does not count.
template <class Call>
std::size_t Channel::retrying(const WaitLimits& wait, const Call& call) const {
  for (Seconds waited{}; waited < wait.silence; waited += period_) {
    const ssize_t moved = call();
    if (moved >= 0) return static_cast<std::size_t>(moved);
    if (errno != EAGAIN && errno != EINTR) fail(ErrorCode::network, system_reason(errno), "");
    wait.check();
  }
  wait.fail_silent();
}

std::size_t Channel::receive_some(std::span<char> bytes, int flags, const WaitLimits& wait) const {
  return retrying(wait, [&] {
    return is_encrypted() ? socket_.tls->receive(fd(), bytes, 0)
                          : ::recv(fd(), bytes.data(), bytes.size(), flags);
  });
}

std::size_t Channel::read_some(std::span<char> bytes, const WaitLimits& wait) const {
  wait.check();
  return receive_some(bytes, 0, wait);
}

void Channel::read(std::span<char> bytes, const WaitLimits& wait) const {
  while (!bytes.empty()) {
    const std::size_t got = receive_some(bytes, MSG_WAITALL, wait);
    if (got == 0) fail(ErrorCode::network, "the connection was closed", "");
    bytes = bytes.subspan(got);
    if (!bytes.empty()) wait.check();
  }
}

void Channel::write(std::span<const char> bytes, const WaitLimits& wait, bool more) const {
  const auto flags = [](bool more_follows) { return MSG_NOSIGNAL | (more_follows ? MSG_MORE : 0); };
  while (!bytes.empty()) {
    if (Tls* const tls = socket_.tls.get()) {
      bytes = bytes.subspan(tls->seal(bytes));
      while (tls->has_unsent())
        retrying(wait, [&] { return tls->send_sealed(fd(), flags(more || !bytes.empty())); });
    } else {
      bytes = bytes.subspan(
          retrying(wait, [&] { return ::send(fd(), bytes.data(), bytes.size(), flags(more)); }));
    }
    if (!bytes.empty()) wait.check();
  }
}

void Channel::write_file(int file, std::uint64_t offset, std::size_t size,
                         const WaitLimits& wait) const {
  for (auto from = static_cast<off_t>(offset); size > 0;) {
    const std::size_t sent = retrying(wait, [&] {
      const ssize_t result = ::sendfile(fd(), file, &from, size);
      const bool of_file = errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP ||
                           errno == EIO || errno == ESTALE;
      if (result == 0 || (result < 0 && of_file))
        fail(ErrorCode::source, "a file cannot be sent as it is", "");
      return result;
    });
    size -= sent;
    if (size > 0) wait.check();
  }
}

std::optional<Message> Channel::next_frame(std::size_t most_bytes, const WaitLimits& wait) const {
  std::string frame(kFrameHeaderBytes, '\0');
  read(frame, wait);
  frame.resize(decode_frame_length(frame, most_bytes));
  if (frame.empty()) return std::nullopt;
  read(frame, wait);
  auto envelope = decode_envelope(frame, version_);
  return envelope ? std::optional(std::move(envelope->message)) : std::nullopt;
}

Message Channel::receive(std::size_t most_bytes, const WaitLimits& wait) const {
  while (true) {
    if (auto message = next_frame(most_bytes, wait)) return std::move(*message);
    wait.check();
  }
}

void Channel::probe_when_idle(Seconds limit) const {
  const int on = 1;
  const int probes = 3;
  const auto seconds = static_cast<int>(std::clamp(limit.count() / (probes + 1), 1.0, 3600.0));
  ::setsockopt(fd(), IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
  ::setsockopt(fd(), IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
  ::setsockopt(fd(), IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
  ::setsockopt(fd(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

bool Channel::is_closed_by_peer() const {
  pollfd watched{.fd = fd(), .events = POLLRDHUP};
  return ::poll(&watched, 1, 0) > 0;
}

void Channel::interrupt() const { ::shutdown(fd(), SHUT_RDWR); }

void Channel::interrupt_reading() const { ::shutdown(fd(), SHUT_RD); }

std::vector<Endpoint> find_endpoints(const std::string& host, std::uint16_t port,
                                     const WaitLimits& wait) {
  auto answer = start_detached([host] { return resolve_host(host); });
  for (Stopwatch stopwatch;
       answer.wait_for(WaitLimits::kCheckPeriod) != std::future_status::ready;) {
    wait.check();
    if (stopwatch.lap() > wait.silence)
      fail(ErrorCode::network, fmt::format("the name server did not answer for '{}'", host), "");
  }
  std::vector<Endpoint> endpoints;
  for (const std::string& ip : answer.get()) endpoints.push_back({ip, port});
  return endpoints;
}

Channel dial_channel(const std::vector<Endpoint>& endpoints, const Credentials& credentials,
                     const Introduction& introduction, const WaitLimits& wait) {
  std::optional<Channel> connected;
  std::optional<Error> error;
  std::optional<Dialer> dialer;
  std::optional<Timer> watch;
  const auto end = [&](const std::optional<Error>& how) {
    error = how;
    watch.reset();
    dialer.reset();
  };
  {
    // The loop ends by itself when the dialer and the timer are gone.
    EventLoop loop(end);
    loop.post([&] {
      dialer.emplace(loop, credentials, endpoints, introduction, wait.silence,
                     Dialer::Handlers{[&](Socket socket, const Endpoint&) {
                                        connected.emplace(std::move(socket));
                                        end(std::nullopt);
                                      },
                                      end});
      watch.emplace(loop).every(WaitLimits::kCheckPeriod, wait.check);
    });
  }
  if (!connected) throw Failure(error.value_or(Error{}));
  return std::move(*connected);
}

}  // namespace weightcast
