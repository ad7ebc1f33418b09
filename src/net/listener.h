#pragma once

#include <functional>
#include <list>
#include <memory>
#include <string>

#include "net/credentials.h"
#include "net/socket.h"
#include "wire/opening.h"

namespace weightcast {

// Accepts connections and hands over those that prove the token. Until then a connection gets a
// few hundred bytes and a few seconds, and all such together an eighth of the open files. OpenSSL
// sees no byte of theirs. The rule in base/scheduler.h holds.
class Listener : Pinned {
 public:
  struct Handlers {
    std::function<bool(const Introduction&)> is_for_us;
    std::function<void(const Introduction&, Socket)> on_caller;
    // Another weightcast was turned away, or accepting failed. Mere noise is not reported.
    std::function<void(const Error&)> on_refusal;
    // Optional. Takes a connection whose first byte, which it is given, starts no Greeting.
    std::function<void(std::string, Socket)> on_stranger;
  };

  Listener(EventLoop& loop, std::unique_ptr<Acceptor> acceptor, Credentials credentials,
           Handlers handlers);
  ~Listener();

  [[nodiscard]] std::uint16_t port() const { return acceptor_->port(); }

 private:
  struct Caller;
  using Callers = std::list<Caller>;

  void admit(Socket socket);
  void make_room();
  void sort(Callers::iterator caller, const std::string& bytes);
  void answer_greeting(Callers::iterator caller, const std::string& bytes);
  void judge(Callers::iterator caller, const std::string& bytes);
  void welcome(Callers::iterator caller, const Introduction& introduction);
  void drop(Callers::iterator caller);
  // Drops the caller on trouble, and otherwise goes on.
  void say(Callers::iterator caller, std::string bytes, const Task& then);
  void hear(Callers::iterator caller, std::size_t size,
            void (Listener::*then)(Callers::iterator, const std::string&));
  void refuse(Callers::iterator caller, std::string last_words, Error error);

  EventLoop& loop_;
  std::unique_ptr<Acceptor> acceptor_;
  Credentials credentials_;
  Handlers handlers_;
  Callers callers_;  // oldest first
};

}  // namespace weightcast
