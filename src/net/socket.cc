#include "net/socket.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/tcp.h>

#include <array>
#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/post.hpp>
#include <cstring>

#include "base/fail.h"
#include "net/loop_impl.h"

namespace weightcast {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Stream = asio::generic::stream_protocol;

// Asio opens sockets without close-on-exec. A child of the user's process would then hold them
// open after our death, and our peers would have to wait for a timeout.
Fd open_stream_socket(int family) { return Fd(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

using Awaited = std::optional<Stream::socket::wait_type>;

// Of what send() or recv() has just returned. Throws Failure if the connection has ended.
bool would_block(ssize_t result) {
  if (result == 0) fail(ErrorCode::network, "the connection was closed", "");
  if (result < 0 && errno != EAGAIN) fail(ErrorCode::network, system_reason(errno), "");
  return result < 0;
}

tcp::endpoint as_tcp(const Stream::endpoint& generic) {
  tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), generic.data(), std::min(generic.size(), endpoint.capacity()));
  return endpoint;
}

std::string ip_of(const Stream::endpoint& generic, const error_code& error) {
  const int family = generic.protocol().family();
  if (error || (family != AF_INET && family != AF_INET6)) return {};
  const asio::ip::address address = as_tcp(generic).address();
  if (address.is_v6() && address.to_v6().is_v4_mapped()) {
    return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string();
  }
  return address.to_string();
}

}  // namespace

std::string Endpoint::text() const {
  return ip.find(':') == std::string::npos ? fmt::format("{}:{}", ip, port)
                                           : fmt::format("[{}]:{}", ip, port);
}

struct Socket::State : std::enable_shared_from_this<State> {
  explicit State(asio::io_context& context) : socket(context) {}

  void adopt(Fd fd) {
    const int on = 1;
    ::setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    socket.assign(Stream(AF_UNSPEC, 0), fd.release());
  }

  // Repeats `step` until it has nothing to wait for. It may throw Failure. `done` runs on a later
  // turn.
  void drive(const std::function<Awaited()>& step,
             const std::function<void(const Trouble&)>& done) {
    Trouble trouble;
    try {
      if (const Awaited awaited = step()) {
        socket.async_wait(*awaited, [self = shared_from_this(), step, done](const error_code&) {
          if (!self->abandoned) self->drive(step, done);
        });
        return;
      }
    } catch (const Failure& failure) {
      trouble = failure.error().cause;
    }
    asio::post(socket.get_executor(), [self = shared_from_this(), trouble, done] {
      if (!self->abandoned) done(trouble);
    });
  }

  Awaited receive(std::size_t least) {
    for (const int fd = socket.native_handle(); received < least;) {
      const auto room = std::span(incoming).subspan(received);
      const ssize_t got = tls ? tls->receive(fd, room, MSG_DONTWAIT)
                              : ::recv(fd, room.data(), room.size(), MSG_DONTWAIT);
      if (would_block(got)) return Stream::socket::wait_read;
      received += static_cast<std::size_t>(got);
    }
    return std::nullopt;
  }

  Awaited send() {
    constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
    for (const int fd = socket.native_handle(); !unsent.empty() || (tls && tls->has_unsent());) {
      if (tls && !tls->has_unsent()) unsent = unsent.subspan(tls->seal(unsent));
      const ssize_t sent =
          tls ? tls->send_sealed(fd, kFlags) : ::send(fd, unsent.data(), unsent.size(), kFlags);
      if (would_block(sent)) return Stream::socket::wait_write;
      if (!tls) unsent = unsent.subspan(static_cast<std::size_t>(sent));
    }
    return std::nullopt;
  }

  Stream::socket socket;
  std::unique_ptr<Tls> tls;
  std::string incoming;
  std::size_t received = 0;      // of `incoming`
  std::span<const char> unsent;  // which the pending write owns
  bool abandoned = false;
};

Socket::Socket(EventLoop& loop) : state_(std::make_shared<State>(loop.impl()->context)) {}

Socket::Socket(EventLoop& loop, Fd connected) : Socket(loop) {
  state_->adopt(std::move(connected));
}

Socket::~Socket() {
  if (!state_) return;
  state_->abandoned = true;
  error_code ignored;
  std::ignore = state_->socket.close(ignored);
}

void Socket::connect(const Endpoint& endpoint, std::function<void(const Trouble&)> done) {
  const auto finish = [state = state_, done = std::move(done)](const error_code& error) {
    if (!state->abandoned) done(error ? Trouble(error.message()) : std::nullopt);
  };
  error_code error;
  const tcp::endpoint target(asio::ip::make_address(endpoint.ip, error), endpoint.port);
  Fd fd = open_stream_socket(target.protocol().family());
  if (!fd) error.assign(errno, boost::system::system_category());
  if (error) {
    asio::post(state_->socket.get_executor(), [finish, error] { finish(error); });
    return;
  }
  state_->adopt(std::move(fd));
  state_->socket.async_connect(Stream::endpoint(target), finish);
}

void Socket::read(std::size_t least, std::size_t most,
                  std::function<void(const Trouble&, std::string)> done) {
  State& state = *state_;
  state.incoming.resize(most);
  state.drive([&state, least] { return state.receive(least); },
              [&state, done = std::move(done)](const Trouble& trouble) {
                state.incoming.resize(std::exchange(state.received, 0));
                done(trouble, std::exchange(state.incoming, {}));
              });
}

void Socket::write(const std::shared_ptr<const std::string>& bytes,
                   const std::function<void(const Trouble&)>& done) {
  state_->unsent = *bytes;
  state_->drive([state = state_.get(), bytes] { return state->send(); }, done);
}

void Socket::shutdown_sending() { ::shutdown(state_->socket.native_handle(), SHUT_WR); }

void Socket::start_tls(Tls::Role role, std::string key,
                       const std::function<void(const Trouble&)>& done) {
  state_->drive(
      [state = state_.get(), role, key = std::move(key)]() -> Awaited {
        if (!state->tls) state->tls = std::make_unique<Tls>(role, key);
        while (true) {
          const bool complete = state->tls->shake_hands();
          if (const Awaited awaited = state->send(); awaited || complete) return awaited;
          if (would_block(state->tls->take_in(state->socket.native_handle(), MSG_DONTWAIT)))
            return Stream::socket::wait_read;
        }
      },
      done);
}

int Socket::fd() const { return state_->socket.native_handle(); }

std::string Socket::local_ip() const {
  error_code error;
  return ip_of(state_->socket.local_endpoint(error), error);
}

std::string Socket::remote_ip() const {
  error_code error;
  return ip_of(state_->socket.remote_endpoint(error), error);
}

Socket::Released Socket::release() {
  Fd fd(state_->socket.release());
  ::fcntl(fd.get(), F_SETFL, ::fcntl(fd.get(), F_GETFL) & ~O_NONBLOCK);
  return {std::move(fd), std::move(state_->tls)};
}

void reset_when_closed(int socket) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_system(ErrorCode::network, errno, "open a socket", "");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

bool connect_to_local_name(int socket, const std::string& name) {
  if (name.size() + 2 > sizeof(sockaddr_un::sun_path)) return false;
  const asio::local::stream_protocol::endpoint endpoint('\0' + name);
  return ::connect(socket, endpoint.data(), static_cast<socklen_t>(endpoint.size())) == 0;
}

struct Acceptor::State : std::enable_shared_from_this<State> {
  explicit State(EventLoop& owner) : loop(owner), acceptor(owner.impl()->context), pause(owner) {}

  // False if the address is in use.
  bool open(Fd fd, const Stream::endpoint& endpoint, std::string_view name) {
    if (!fd) fail_system(ErrorCode::network, errno, "open a socket", "");
    acceptor.assign(endpoint.protocol(), fd.release());
    acceptor.non_blocking(true);
    acceptor.set_option(asio::socket_base::reuse_address(true));
    if (endpoint.protocol().family() == AF_INET6) acceptor.set_option(asio::ip::v6_only(false));
    error_code error;
    std::ignore = acceptor.bind(endpoint, error);
    if (!error) std::ignore = acceptor.listen(SOMAXCONN, error);
    if (error && error != asio::error::address_in_use) {
      fail(ErrorCode::network, fmt::format("cannot listen on {}: {}", name, error.message()),
           "choose another port, above 1023");
    }
    return !error;
  }

  // A few at a time, so that a flood neither holds up the loop nor crowds out a caller before it
  // has been heard.
  void accept_all() {
    constexpr int kAtOnce = 4;
    for (int tries = 0; acceptor.is_open(); ++tries) {
      if (tries == kAtOnce) {
        loop.post([self = shared_from_this()] { self->accept_all(); });
        return;
      }
      Fd fd(::accept4(acceptor.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
      if (fd) {
        on_socket(Socket(loop, std::move(fd)));
      } else if (errno == EAGAIN) {
        acceptor.async_wait(tcp::acceptor::wait_read,
                            [self = shared_from_this()](const error_code&) { self->accept_all(); });
        return;
      } else if (const int number = errno; number != ECONNABORTED && number != EINTR) {
        pause.after(Seconds(0.1), [self = shared_from_this()] { self->accept_all(); });
        on_trouble(number);
        return;
      }
    }
  }

  EventLoop& loop;
  asio::basic_socket_acceptor<Stream> acceptor;
  Timer pause;
  std::function<void(Socket)> on_socket;
  std::function<void(int)> on_trouble;
};

std::unique_ptr<Acceptor> Acceptor::listen(EventLoop& loop, const Endpoint& where) {
  error_code error;
  tcp::endpoint endpoint(asio::ip::make_address(where.ip.empty() ? "::" : where.ip, error),
                         where.port);
  if (error)
    fail(ErrorCode::network, fmt::format("'{}' is not an IP address", where.ip), "give one");
  Fd fd = open_stream_socket(endpoint.protocol().family());
  if (!fd && where.ip.empty()) {
    endpoint.address(asio::ip::address_v4::any());
    fd = open_stream_socket(AF_INET);
  }
  auto state = std::make_shared<State>(loop);
  if (!state->open(std::move(fd), endpoint, fmt::format("port {}", where.port))) return nullptr;
  return std::make_unique<Acceptor>(std::move(state));
}

std::unique_ptr<Acceptor> Acceptor::listen_locally(EventLoop& loop, const std::string& name) {
  auto state = std::make_shared<State>(loop);
  const asio::local::stream_protocol::endpoint endpoint('\0' + name);
  if (!state->open(open_stream_socket(AF_UNIX), endpoint, name)) return nullptr;
  return std::make_unique<Acceptor>(std::move(state));
}

Acceptor::~Acceptor() {  // NOLINT(bugprone-exception-escape): cancelling a timer cannot fail
  // A forked child may hold the descriptor too, and closing ours would leave the port taken.
  ::shutdown(state_->acceptor.native_handle(), SHUT_RDWR);
  state_->pause.cancel();
  error_code ignored;
  std::ignore = state_->acceptor.close(ignored);
}

void Acceptor::start(std::function<void(Socket)> on_socket, std::function<void(int)> on_trouble) {
  state_->on_socket = std::move(on_socket);
  state_->on_trouble = std::move(on_trouble);
  state_->loop.post([state = state_] { state->accept_all(); });
}

std::uint16_t Acceptor::port() const { return as_tcp(state_->acceptor.local_endpoint()).port(); }

}  // namespace weightcast
