#pragma once

#include <functional>
#include <memory>
#include <string>

#include "net/event_loop.h"
#include "net/socket.h"
#include "wire/frame.h"

namespace weightcast {

// Control messages over an authenticated socket, with keep-alives in both directions. The rule in
// net/event_loop.h holds.
class Connection {
 public:
  struct Handlers {
    // If it throws Failure, the connection is lost with that error.
    std::function<void(Envelope)> on_message;
    // Called at most once, and last. Errors of the connection itself have the code `network`.
    std::function<void(const Error&)> on_lost;
  };

  // Sends keep-alives from now on, and reads nothing until start().
  Connection(EventLoop& loop, Socket socket, Seconds silence_limit);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  // What is queued still goes out, for a second or two.
  ~Connection();

  // A later call replaces the handlers.
  void start(Handlers handlers);
  void send(Frame frame);
  void send(TransferId transfer, const Message& message) { send(make_frame(transfer, message)); }
  // Closes at once and without a callback, for a peer that is not expected to read.
  void drop();

  [[nodiscard]] Clock::time_point last_heard() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace weightcast
