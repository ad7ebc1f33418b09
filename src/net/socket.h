// TCP sockets on the event loop. The rule in base/scheduler.h holds for them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/fd.h"
#include "net/event_loop.h"
#include "net/tls.h"
#include "wire/messages.h"

namespace weightcast {

struct Endpoint {
  std::string ip;
  std::uint16_t port = 0;

  bool operator==(const Endpoint&) const = default;
  [[nodiscard]] std::string text() const;
};

// At most one read and one write may be pending. Callbacks get the reason for a failure, in words.
class Socket {
 public:
  using Trouble = std::optional<std::string>;

  explicit Socket(EventLoop& loop);
  Socket(EventLoop& loop, Fd connected);
  Socket(Socket&& other) noexcept = default;
  Socket& operator=(Socket&& other) = delete;
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  void connect(const Endpoint& endpoint, std::function<void(const Trouble&)> done);
  void read(std::size_t least, std::size_t most,
            std::function<void(const Trouble&, std::string)> done);
  void write(const std::shared_ptr<const std::string>& bytes,
             const std::function<void(const Trouble&)>& done);
  void shutdown_sending();
  // Shakes hands, and encrypts all that follows. Nothing may be unread.
  void start_tls(Tls::Role role, std::string key, const std::function<void(const Trouble&)>& done);

  // Empty if the socket is not a connected TCP socket.
  [[nodiscard]] std::string local_ip() const;
  [[nodiscard]] std::string remote_ip() const;

  // For asking the kernel about the connection. It stays the Socket's.
  [[nodiscard]] int fd() const;

  // Takes the connection off the loop, in blocking mode. Nothing may be pending.
  struct Released {
    Fd fd;
    std::unique_ptr<Tls> tls;  // null on a plain connection
  };
  Released release();

  std::uint16_t version = kProtocolVersion;  // that the two sides have agreed on

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Closing it then resets the connection, and drops what is unsent. An orderly close would keep its
// port for a minute, and a cache that fetches many small files would run out of ports.
void reset_when_closed(int socket);

// Two connected sockets, for rank 0 to talk to itself as it does to everyone else.
std::pair<Fd, Fd> make_socket_pair();

// Blocks. `name` is one that Acceptor::listen_locally() was given.
[[nodiscard]] bool connect_to_local_name(int socket, const std::string& name);

class Acceptor : Pinned {
 public:
  // An empty `ip` is every address, and port 0 any free one. Returns null if the port is in use,
  // and throws Failure (network) on any other trouble.
  static std::unique_ptr<Acceptor> listen(EventLoop& loop, const Endpoint& where);
  // At a name in Linux's abstract namespace.
  static std::unique_ptr<Acceptor> listen_locally(EventLoop& loop, const std::string& name);

  struct State;
  explicit Acceptor(std::shared_ptr<State> state) : state_(std::move(state)) {}
  ~Acceptor();

  // `on_trouble` gets an errno, such as EMFILE. Accepting goes on after a pause.
  void start(std::function<void(Socket)> on_socket, std::function<void(int)> on_trouble);
  [[nodiscard]] std::uint16_t port() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace weightcast
