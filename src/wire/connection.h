#pragma once

#include "base/scheduler.h"
#include "wire/frame.h"

namespace weightcast {

// Control messages to and from one peer, with keep-alives in both directions. What is queued when
// it is destroyed still goes out, for a second or two. The rule in base/scheduler.h holds.
class Connection : public Interface {
 public:
  struct Handlers {
    // If it throws Failure, the connection is lost with that error.
    std::function<void(Envelope)> on_message;
    // Called at most once, and last. Errors of the connection itself have the code `network`.
    std::function<void(const Error&)> on_lost;
  };

  // Nothing is read before this. A later call replaces the handlers.
  virtual void start(Handlers handlers) = 0;
  virtual void write(Frame frame) = 0;
  void send(TransferId transfer, const Message& message) { write(make_frame(transfer, message)); }
  // Closes at once and without a callback, for a peer that is not expected to read.
  virtual void drop() = 0;
  [[nodiscard]] virtual Clock::time_point last_heard() const = 0;
};

}  // namespace weightcast
