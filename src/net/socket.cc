#include "net/socket.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/tcp.h>

#include <array>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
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
Fd open_tcp_socket(int family) { return Fd(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

Socket::Trouble trouble_of(const error_code& error) {
  if (!error) return std::nullopt;
  return error == asio::error::eof ? "the connection was closed" : error.message();
}

std::string ip_of(const Stream::endpoint& generic, const error_code& error) {
  const int family = generic.protocol().family();
  if (error || (family != AF_INET && family != AF_INET6)) return {};
  tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), generic.data(), generic.size());
  const asio::ip::address address = endpoint.address();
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

struct Socket::State {
  explicit State(asio::io_context& context) : socket(context) {}

  void adopt(Fd fd) {
    const int on = 1;
    ::setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    socket.assign(Stream(AF_UNSPEC, 0), fd.release());
  }

  Stream::socket socket;
  std::string incoming;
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
    if (!state->abandoned) done(trouble_of(error));
  };
  error_code error;
  const tcp::endpoint target(asio::ip::make_address(endpoint.ip, error), endpoint.port);
  Fd fd = open_tcp_socket(target.protocol().family());
  if (!fd) error.assign(errno, boost::system::system_category());
  if (error) {
    asio::post(state_->socket.get_executor(), [finish, error] { finish(error); });
    return;
  }
  state_->adopt(std::move(fd));
  state_->socket.async_connect(Stream::endpoint(target), finish);
}

void Socket::read(std::size_t size, std::function<void(const Trouble&, std::string)> done) {
  state_->incoming.resize(size);
  asio::async_read(state_->socket, asio::buffer(state_->incoming),
                   [state = state_, done = std::move(done)](const error_code& error, std::size_t) {
                     if (state->abandoned) return;
                     done(trouble_of(error), std::exchange(state->incoming, {}));
                   });
}

void Socket::write(std::shared_ptr<const std::string> bytes,
                   std::function<void(const Trouble&)> done) {
  const auto buffer = asio::buffer(*bytes);
  asio::async_write(state_->socket, buffer,
                    [state = state_, bytes = std::move(bytes), done = std::move(done)](
                        const error_code& error, std::size_t) {
                      if (!state->abandoned) done(trouble_of(error));
                    });
}

void Socket::shutdown_sending() { ::shutdown(state_->socket.native_handle(), SHUT_WR); }

std::string Socket::local_ip() const {
  error_code error;
  return ip_of(state_->socket.local_endpoint(error), error);
}

std::string Socket::remote_ip() const {
  error_code error;
  return ip_of(state_->socket.remote_endpoint(error), error);
}

Fd Socket::release() {
  Fd fd(state_->socket.release());
  ::fcntl(fd.get(), F_SETFL, ::fcntl(fd.get(), F_GETFL) & ~O_NONBLOCK);
  return fd;
}

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_system(ErrorCode::network, errno, "open a socket", "");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

struct Acceptor::State : std::enable_shared_from_this<State> {
  explicit State(EventLoop& owner) : loop(owner), acceptor(owner.impl()->context), pause(owner) {}

  void accept_all() {
    while (acceptor.is_open()) {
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
  tcp::acceptor acceptor;
  Timer pause;
  std::function<void(Socket)> on_socket;
  std::function<void(int)> on_trouble;
};

std::unique_ptr<Acceptor> Acceptor::listen(EventLoop& loop, std::uint16_t port,
                                           bool loopback_only) {
  tcp::endpoint endpoint(tcp::v6(), port);
  Fd fd = loopback_only ? Fd() : open_tcp_socket(AF_INET6);
  if (!fd) {
    using asio::ip::address_v4;
    endpoint.address(loopback_only ? address_v4::loopback() : address_v4::any());
    fd = open_tcp_socket(AF_INET);
  }
  if (!fd) fail_system(ErrorCode::network, errno, "open a socket", "");

  auto state = std::make_shared<State>(loop);
  tcp::acceptor& acceptor = state->acceptor;
  acceptor.assign(endpoint.protocol(), fd.release());
  acceptor.non_blocking(true);
  acceptor.set_option(tcp::acceptor::reuse_address(true));
  if (endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
  error_code error;
  std::ignore = acceptor.bind(endpoint, error);
  if (!error) std::ignore = acceptor.listen(SOMAXCONN, error);
  if (error == asio::error::address_in_use) return nullptr;
  if (error) {
    fail(ErrorCode::network, fmt::format("cannot listen on port {}: {}", port, error.message()),
         "choose another port, above 1023");
  }
  return std::make_unique<Acceptor>(std::move(state));
}

Acceptor::~Acceptor() {  // NOLINT(bugprone-exception-escape): cancelling a timer cannot fail
  state_->pause.cancel();
  error_code ignored;
  std::ignore = state_->acceptor.close(ignored);
}

void Acceptor::start(std::function<void(Socket)> on_socket, std::function<void(int)> on_trouble) {
  state_->on_socket = std::move(on_socket);
  state_->on_trouble = std::move(on_trouble);
  state_->loop.post([state = state_] { state->accept_all(); });
}

std::uint16_t Acceptor::port() const { return state_->acceptor.local_endpoint().port(); }

}  // namespace weightcast
