#include "net/dialer.h"

#include "base/exhaustion.h"
#include "base/fail.h"

namespace weightcast {
namespace {

constexpr Seconds kHeadStart{0.25};

}  // namespace

struct Dialer::Attempt {
  Attempt(EventLoop& loop, Endpoint target) : socket(loop), endpoint(std::move(target)) {}

  Socket socket;
  Endpoint endpoint;
  std::string transcript;
  bool encrypts = false;
};

Dialer::Dialer(EventLoop& loop, Credentials credentials, std::vector<Endpoint> endpoints,
               const Introduction& introduction, Seconds timeout, Handlers handlers)
    : loop_(loop),
      credentials_(std::move(credentials)),
      endpoints_(std::move(endpoints)),
      introduction_(introduction.encode()),
      handlers_(std::move(handlers)),
      stagger_(loop),
      deadline_(loop) {
  deadline_.after(endpoints_.empty() ? Seconds(0) : timeout, [this] { give_up(); });
  try_next();
}

Dialer::~Dialer() = default;

void Dialer::try_next() {
  if (next_ == endpoints_.size()) return;
  const auto attempt = attempts_.emplace(attempts_.end(), loop_, endpoints_[next_++]);
  stagger_.after(kHeadStart, [this] { try_next(); });
  attempt->socket.connect(attempt->endpoint, [this, attempt](const Socket::Trouble& trouble) {
    if (trouble) {
      refused_ = refused_ || *trouble == system_reason(ECONNREFUSED);
      abandon(attempt, *trouble);
      return;
    }
    answered_ = true;
    attempt->transcript = credentials_.greeting().encode();
    ask(attempt, attempt->transcript, Greeting::kBytes, &Dialer::introduce);
  });
}

void Dialer::ask(Attempts::iterator attempt, std::string question, std::size_t answer_bytes,
                 Step then) {
  // If the write fails, so does the read.
  attempt->socket.write(std::make_shared<const std::string>(std::move(question)),
                        [](const Socket::Trouble&) {});
  attempt->socket.read(answer_bytes, answer_bytes,
                       [=, this](const auto& trouble, const auto& bytes) {
                         trouble ? abandon(attempt, *trouble) : (this->*then)(attempt, bytes);
                       });
}

void Dialer::introduce(Attempts::iterator attempt, const std::string& bytes) {
  const auto theirs = Greeting::decode(bytes);
  // Connecting to a free local port now and then connects a socket to itself.
  if (!theirs || bytes == attempt->transcript) {
    abandon(attempt, "something other than weightcast answers there");
    return;
  }
  if (auto objection = credentials_.objection_to(*theirs)) {
    abandon(attempt, std::move(*objection), true);
    return;
  }
  attempt->socket.version = credentials_.version_for(*theirs);
  attempt->encrypts = credentials_.tls || theirs->encrypts;
  attempt->transcript += bytes + introduction_;
  ask(attempt, introduction_ + credentials_.prove(Credentials::Side::caller, attempt->transcript),
      1 + kProofBytes, &Dialer::conclude);
}

void Dialer::conclude(Attempts::iterator attempt, const std::string& bytes) {
  const char verdict = bytes.front();
  if (verdict == static_cast<char>(Verdict::wrong_token) ||
      !credentials_.accepts(Credentials::Side::listener, attempt->transcript + verdict,
                            bytes.substr(1))) {
    abandon(attempt, wrong_token_error(), true);
    return;
  }
  if (verdict != static_cast<char>(Verdict::accepted)) {
    refused_ = true;
    abandon(attempt, kAnotherAnswers);
    return;
  }
  if (!attempt->encrypts) {
    hand_over(attempt);
    return;
  }
  attempt->socket.start_tls(Tls::Role::client, credentials_.tls_key(attempt->transcript),
                            [this, attempt](const Socket::Trouble& trouble) {
                              trouble ? abandon(attempt, *trouble) : hand_over(attempt);
                            });
}

void Dialer::hand_over(Attempts::iterator attempt) {
  Socket socket = std::move(attempt->socket);
  const Endpoint endpoint = attempt->endpoint;
  attempts_.clear();
  stagger_.cancel();
  deadline_.cancel();
  std::exchange(handlers_, {}).on_connected(std::move(socket), endpoint);
}

void Dialer::abandon(Attempts::iterator attempt, std::string reason) {
  std::string remedy = reason == system_reason(EMFILE) ? open_files_remedy() : "";
  abandon(attempt, make_error(ErrorCode::network, std::move(reason), std::move(remedy)), false);
}

void Dialer::abandon(Attempts::iterator attempt, Error error, bool reached) {
  error.cause = attempt->endpoint.text() + ": " + error.cause;
  if (!error_ || (reached && error_->code == ErrorCode::network)) error_ = std::move(error);
  attempts_.erase(attempt);
  try_next();
  if (attempts_.empty()) give_up();
}

void Dialer::give_up() {
  const Error error = error_.value_or(make_error(
      ErrorCode::network,
      endpoints_.empty() ? "it has no usable address" : endpoints_.front().text() + ": no answer",
      ""));
  refused_ = refused_ && attempts_.empty();
  attempts_.clear();
  stagger_.cancel();
  deadline_.cancel();
  std::exchange(handlers_, {}).on_failed(error);
}

}  // namespace weightcast
