#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "net/credentials.h"
#include "net/socket.h"
#include "wire/opening.h"

namespace weightcast {

// One round of trying to reach a member: connects to its endpoints, best first, and takes the first
// at which the right member proves the token. An endpoint that does not answer gets a head start on
// the next, and is not waited for. The rule in base/scheduler.h holds.
class Dialer : Pinned {
 public:
  // Ends the cause of a failure if a listener had the token, and was not the one that was meant.
  static constexpr const char* kAnotherAnswers = "another member answers there";

  // Exactly one is called, on a later turn of the loop.
  struct Handlers {
    std::function<void(Socket, const Endpoint&)> on_connected;
    // The code is `network` if trying again may help, and `auth` or `protocol` if it cannot.
    std::function<void(const Error&)> on_failed;
  };

  Dialer(EventLoop& loop, Credentials credentials, std::vector<Endpoint> endpoints,
         const Introduction& introduction, Seconds timeout, Handlers handlers);
  ~Dialer();

  // Whether some host has accepted a connection, whatever came of that.
  [[nodiscard]] bool is_answered() const { return answered_; }
  // Once it has failed: whether a host said that the member is not there, and none kept silent.
  [[nodiscard]] bool was_refused() const { return refused_; }

 private:
  struct Attempt;
  using Attempts = std::list<Attempt>;
  using Step = void (Dialer::*)(Attempts::iterator, const std::string&);

  void try_next();
  void ask(Attempts::iterator attempt, std::string question, std::size_t answer_bytes, Step then);
  void introduce(Attempts::iterator attempt, const std::string& bytes);
  void conclude(Attempts::iterator attempt, const std::string& bytes);
  void hand_over(Attempts::iterator attempt);
  void abandon(Attempts::iterator attempt, Error error, bool reached);
  void abandon(Attempts::iterator attempt, std::string reason);
  void give_up();

  EventLoop& loop_;
  Credentials credentials_;
  std::vector<Endpoint> endpoints_;
  std::size_t next_ = 0;
  bool answered_ = false;
  bool refused_ = false;
  std::string introduction_;
  Handlers handlers_;
  Attempts attempts_;
  std::optional<Error> error_;  // the most telling so far
  Timer stagger_;
  Timer deadline_;
};

}  // namespace weightcast
