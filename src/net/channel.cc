#include "net/channel.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>

#include "base/fail.h"
#include "net/addresses.h"
#include "net/dialer.h"

namespace weightcast {
namespace {

[[noreturn]] void fail_silent(const Patience& patience) {
  fail(ErrorCode::network, fmt::format("nothing was heard for {:g} s", patience.silence.count()),
       "");
}

}  // namespace

// Silence is counted in periods, so time for which this process was itself stopped does not count.
void Channel::await(short events, const Patience& patience) const {
  if (errno != EAGAIN && errno != EINTR) fail(ErrorCode::network, system_reason(errno), "");
  pollfd ready{.fd = socket_.get(), .events = events};
  for (Seconds waited{}; waited < patience.silence; waited += Patience::kCheckPeriod) {
    patience.check();
    if (::poll(&ready, 1, static_cast<int>(Patience::kCheckPeriod.count())) > 0) return;
  }
  fail_silent(patience);
}

std::size_t Channel::read_some(std::span<char> bytes, const Patience& patience) const {
  while (true) {
    const ssize_t got = ::recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (got >= 0) return static_cast<std::size_t>(got);
    await(POLLIN, patience);
  }
}

void Channel::read(std::span<char> bytes, const Patience& patience) const {
  while (!bytes.empty()) {
    const std::size_t got = read_some(bytes, patience);
    if (got == 0) fail(ErrorCode::network, "the connection was closed", "");
    bytes = bytes.subspan(got);
  }
}

void Channel::write(std::span<const char> bytes, const Patience& patience, bool more) const {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(),
                                MSG_DONTWAIT | MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    if (sent < 0) {
      await(POLLOUT, patience);
    } else {
      bytes = bytes.subspan(static_cast<std::size_t>(sent));
    }
  }
}

Message Channel::receive(std::size_t most_bytes, const Patience& patience) const {
  std::string frame;
  while (frame.empty()) {
    frame.resize(kFrameHeaderBytes);
    read(frame, patience);
    frame.resize(decode_frame_length(frame, most_bytes));
  }
  read(frame, patience);
  return decode_envelope(frame).message;
}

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
