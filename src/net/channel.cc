#include "net/channel.h"

#include <fmt/core.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <future>

#include "base/fail.h"
#include "net/addresses.h"
#include "net/dialer.h"

namespace weightcast {

Channel::Channel(Fd socket, Seconds period) : socket_(std::move(socket)), period_(period) {
  const auto microseconds = std::chrono::duration_cast<std::chrono::microseconds>(period).count();
  const timeval limit{.tv_sec = microseconds / 1'000'000, .tv_usec = microseconds % 1'000'000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    ::setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof limit);
}

// Silence is counted in periods, so time for which this process was itself stopped does not count.
template <class Call>
std::size_t Channel::patiently(const Patience& patience, const Call& call) const {
  for (Seconds waited{}; waited < patience.silence; waited += period_) {
    const ssize_t moved = call();
    if (moved >= 0) return static_cast<std::size_t>(moved);
    if (errno != EAGAIN && errno != EINTR) fail(ErrorCode::network, system_reason(errno), "");
    patience.check();
  }
  patience.fail_silent();
}

std::size_t Channel::read_some(std::span<char> bytes, const Patience& patience) const {
  patience.check();
  return patiently(patience, [&] { return ::recv(socket_.get(), bytes.data(), bytes.size(), 0); });
}

void Channel::read(std::span<char> bytes, const Patience& patience) const {
  while (!bytes.empty()) {
    const std::size_t got = patiently(
        patience, [&] { return ::recv(socket_.get(), bytes.data(), bytes.size(), MSG_WAITALL); });
    if (got == 0) fail(ErrorCode::network, "the connection was closed", "");
    bytes = bytes.subspan(got);
    if (!bytes.empty()) patience.check();
  }
}

void Channel::write(std::span<const char> bytes, const Patience& patience, bool more) const {
  const int flags = MSG_NOSIGNAL | (more ? MSG_MORE : 0);
  while (!bytes.empty()) {
    bytes = bytes.subspan(patiently(
        patience, [&] { return ::send(socket_.get(), bytes.data(), bytes.size(), flags); }));
    if (!bytes.empty()) patience.check();
  }
}

void Channel::write_file(int file, std::uint64_t offset, std::size_t size,
                         const Patience& patience) const {
  for (auto from = static_cast<off_t>(offset); size > 0;) {
    const std::size_t sent = patiently(patience, [&] {
      const ssize_t result = ::sendfile(socket_.get(), file, &from, size);
      const bool of_file = errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP ||
                           errno == EIO || errno == ESTALE;
      if (result == 0 || (result < 0 && of_file))
        fail(ErrorCode::source, "a file cannot be sent as it is", "");
      return result;
    });
    size -= sent;
    if (size > 0) patience.check();
  }
}

std::optional<Message> Channel::next_frame(std::size_t most_bytes, const Patience& patience) const {
  std::string frame(kFrameHeaderBytes, '\0');
  read(frame, patience);
  frame.resize(decode_frame_length(frame, most_bytes));
  if (frame.empty()) return std::nullopt;
  read(frame, patience);
  return decode_envelope(frame).message;
}

Message Channel::receive(std::size_t most_bytes, const Patience& patience) const {
  while (true) {
    if (auto message = next_frame(most_bytes, patience)) return std::move(*message);
    patience.check();
  }
}

void Channel::interrupt() const { ::shutdown(socket_.get(), SHUT_RDWR); }

bool Channel::is_loopback() const { return is_loopback_ip(remote_ip_of(socket_.get())); }

std::vector<Endpoint> find_endpoints(const std::string& host, std::uint16_t port,
                                     const Patience& patience) {
  std::packaged_task resolve([host] { return resolve_host(host); });
  auto answer = resolve.get_future();
  std::thread(std::move(resolve)).detach();
  for (Seconds waited{}; answer.wait_for(Patience::kCheckPeriod) != std::future_status::ready;
       waited += Patience::kCheckPeriod) {
    patience.check();
    if (waited > patience.silence)
      fail(ErrorCode::network, fmt::format("the name server did not answer for '{}'", host), "");
  }
  std::vector<Endpoint> endpoints;
  for (const std::string& ip : answer.get()) endpoints.push_back({ip, port});
  return endpoints;
}

Channel dial_channel(const std::vector<Endpoint>& endpoints, const Credentials& credentials,
                     const Introduction& introduction, const Patience& patience) {
  Fd connected;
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
      dialer.emplace(loop, credentials, endpoints, introduction, patience.silence,
                     Dialer::Handlers{[&](Socket socket, const Endpoint&) {
                                        connected = socket.release();
                                        end(std::nullopt);
                                      },
                                      end});
      watch.emplace(loop).every(Patience::kCheckPeriod, patience.check);
    });
  }
  if (error) throw Failure(*error);
  return Channel(std::move(connected));
}

}  // namespace weightcast
