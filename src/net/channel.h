// Connections for threads that block. Every call ends by its WaitLimits.
#pragma once

#include <span>

#include "base/fd.h"
#include "base/wait_limits.h"
#include "net/credentials.h"
#include "net/socket.h"
#include "wire/frame.h"

namespace weightcast {

// Each call throws Failure (network or protocol), after which the channel is of no further use. One
// thread at a time may use it.
class Channel {
 public:
  // On the loop. A call checks its WaitLimits every `period`, which can be long for a channel that
  // is ended by interrupt().
  explicit Channel(Socket socket, Seconds period = WaitLimits::kCheckPeriod);
  // Of a socket in blocking mode, whose other end counts as being on this machine.
  explicit Channel(Fd socket);

  // At least one byte, unless the other side has closed.
  [[nodiscard]] std::size_t read_some(std::span<char> bytes, const WaitLimits& wait) const;
  void read(std::span<char> bytes, const WaitLimits& wait) const;
  // With `more`, the bytes may wait for the next write.
  void write(std::span<const char> bytes, const WaitLimits& wait, bool more = false) const;
  // Not if it is encrypted. The calling thread must have SIGPIPE blocked. If the file is at fault,
  // this throws Failure (source).
  void write_file(int file, std::uint64_t offset, std::size_t size, const WaitLimits& wait) const;

  // Empty for a keep-alive, or a message of a later release.
  [[nodiscard]] std::optional<Message> next_frame(std::size_t most_bytes,
                                                  const WaitLimits& wait) const;
  // Skips those.
  [[nodiscard]] Message receive(std::size_t most_bytes, const WaitLimits& wait) const;
  void send(const Message& message, const WaitLimits& wait, bool more = false) const {
    write(*make_frame(0, message, version_), wait, more);
  }

  // Has the kernel end the connection once its path has been dead for about so long. A firewall may
  // forget an idle one while both ends live.
  void probe_when_idle(Seconds limit) const;

  // From any thread. The call in progress, and every later one, fails soon.
  void interrupt() const;
  // The same for a read alone. The other side is told nothing until the channel is closed.
  void interrupt_reading() const;

  // Whether the other side will send no more. It reads nothing, and does not wait.
  [[nodiscard]] bool is_closed_by_peer() const;
  [[nodiscard]] bool is_loopback() const { return is_loopback_; }
  [[nodiscard]] bool is_encrypted() const { return socket_.tls != nullptr; }
  [[nodiscard]] std::uint16_t version() const { return version_; }
  [[nodiscard]] int fd() const { return socket_.fd.get(); }

 private:
  template <class Call>
  std::size_t retrying(const WaitLimits& wait, const Call& call) const;

  std::size_t receive_some(std::span<char> bytes, int flags, const WaitLimits& wait) const;

  bool is_loopback_ = true;
  std::uint16_t version_ = kProtocolVersion;
  Socket::Released socket_;
  Seconds period_ = WaitLimits::kCheckPeriod;
};

// As resolve_host(), on a thread that can be left behind.
std::vector<Endpoint> find_endpoints(const std::string& host, std::uint16_t port,
                                     const WaitLimits& wait);

// One round of a Dialer. Throws Failure with its error.
Channel dial_channel(const std::vector<Endpoint>& endpoints, const Credentials& credentials,
                     const Introduction& introduction, const WaitLimits& wait);

}  // namespace weightcast
