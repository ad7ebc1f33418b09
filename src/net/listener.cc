#include "net/listener.h"

#include <algorithm>

#include "base/exhaustion.h"
#include "base/fail.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToAuthenticate{10};
constexpr std::uint64_t kFewestWaiting = 16;
constexpr std::uint64_t kMostWaiting = 1024;

}  // namespace

struct Listener::Caller {
  Caller(EventLoop& loop, Socket connected) : socket(std::move(connected)), deadline(loop) {}

  Socket socket;
  Timer deadline;
  std::string transcript;
  bool encrypts = false;
};

Listener::Listener(EventLoop& loop, std::unique_ptr<Acceptor> acceptor, Credentials credentials,
                   Handlers handlers)
    : loop_(loop),
      acceptor_(std::move(acceptor)),
      credentials_(std::move(credentials)),
      handlers_(std::move(handlers)) {
  acceptor_->start([this](Socket socket) { admit(std::move(socket)); },
                   [this](int number) {
                     handlers_.on_refusal(make_error(
                         ErrorCode::network, "cannot accept a connection: " + system_reason(number),
                         open_files_remedy()));
                   });
}

Listener::~Listener() = default;

// One that has had its time to greet goes first, so that silent connections displace each other.
void Listener::make_room() {
  if (callers_.size() < std::clamp(open_files_limit() / 8, kFewestWaiting, kMostWaiting)) return;
  const auto newer_half = std::next(callers_.begin(), std::ssize(callers_) / 2);
  const auto silent = std::find_if(callers_.begin(), newer_half, [](const Caller& caller) {
    return caller.transcript.size() < Greeting::kBytes;
  });
  callers_.erase(silent == newer_half ? callers_.begin() : silent);
}

void Listener::admit(Socket socket) {
  make_room();
  const auto caller = callers_.emplace(callers_.end(), loop_, std::move(socket));
  caller->deadline.after(kTimeToAuthenticate, [this, caller] { drop(caller); });
  hear(caller, 1, &Listener::sort);
}

void Listener::sort(Callers::iterator caller, const std::string& bytes) {
  if (!Greeting::may_start_with(bytes.front()) && handlers_.on_stranger) {
    Socket socket = std::move(caller->socket);
    drop(caller);
    handlers_.on_stranger(bytes, std::move(socket));
    return;
  }
  caller->transcript = bytes;
  hear(caller, Greeting::kBytes - 1, &Listener::answer_greeting);
}

void Listener::answer_greeting(Callers::iterator caller, const std::string& bytes) {
  caller->transcript += bytes;
  const auto theirs = Greeting::decode(caller->transcript);
  if (!theirs) {
    drop(caller);
    return;
  }
  std::string ours = credentials_.greeting().encode();
  if (auto objection = credentials_.objection_to(*theirs)) {
    refuse(caller, std::move(ours), std::move(*objection));
    return;
  }
  caller->socket.version = credentials_.version_for(*theirs);
  caller->encrypts = credentials_.tls || theirs->encrypts;
  caller->transcript += ours;
  say(caller, std::move(ours),
      [this, caller] { hear(caller, Introduction::kBytes + kProofBytes, &Listener::judge); });
}

void Listener::judge(Callers::iterator caller, const std::string& bytes) {
  const std::string_view said = std::string_view(bytes).substr(0, Introduction::kBytes);
  const std::string& transcript = caller->transcript += said;
  // The caller proves first, so a stranger never gets a proof to guess the token from.
  if (!credentials_.accepts(Credentials::Side::caller, transcript, bytes.substr(said.size()))) {
    refuse(caller, static_cast<char>(Verdict::wrong_token) + std::string(kProofBytes, '\0'),
           wrong_token_error());
    return;
  }
  const auto introduction = Introduction::decode(said);
  const bool accepted = introduction && handlers_.is_for_us(*introduction);
  const auto verdict = static_cast<char>(accepted ? Verdict::accepted : Verdict::wrong_member);
  say(caller, verdict + credentials_.prove(Credentials::Side::listener, transcript + verdict),
      [=, this] { accepted ? welcome(caller, *introduction) : drop(caller); });
}

void Listener::welcome(Callers::iterator caller, const Introduction& introduction) {
  const auto hand_over = [this, caller, introduction](const Socket::Trouble& trouble) {
    Socket socket = std::move(caller->socket);
    drop(caller);
    if (!trouble) handlers_.on_caller(introduction, std::move(socket));
  };
  if (caller->encrypts) {
    caller->socket.start_tls(Tls::Role::server, credentials_.tls_key(caller->transcript),
                             hand_over);
  } else {
    hand_over(std::nullopt);
  }
}

void Listener::drop(Callers::iterator caller) { callers_.erase(caller); }

void Listener::say(Callers::iterator caller, std::string bytes, const Task& then) {
  caller->socket.write(std::make_shared<const std::string>(std::move(bytes)),
                       [=, this](const auto& trouble) { trouble ? drop(caller) : then(); });
}

void Listener::hear(Callers::iterator caller, std::size_t size,
                    void (Listener::*then)(Callers::iterator, const std::string&)) {
  caller->socket.read(size, size, [=, this](const auto& trouble, const auto& bytes) {
    trouble ? drop(caller) : (this->*then)(caller, bytes);
  });
}

void Listener::refuse(Callers::iterator caller, std::string last_words, Error error) {
  error.cause = "a connection from " + caller->socket.remote_ip() + " was refused: " + error.cause;
  say(caller, std::move(last_words), [this, caller] { drop(caller); });
  handlers_.on_refusal(error);
}

}  // namespace weightcast
