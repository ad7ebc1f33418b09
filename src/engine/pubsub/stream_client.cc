#include "engine/pubsub/stream_client.h"

#include <unistd.h>

#include "base/strings.h"
#include "net/local_socket.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// After so long a silence of the node's stream, its subscribers start another.
constexpr Seconds kTimeToFrozen{3};

// The same for those that may share a stream. It does not give the token away.
std::string stream_name(const HostPort& publisher, const LiveSetup& setup) {
  const Credentials& credentials = setup.membership.credentials;
  const std::string terms = fmt::format("{} {} {} {} {}", lower_case(publisher.host),
                                        publisher.port.value_or(kPublisherPort),
                                        setup.selection.id(), credentials.tls, kProtocolVersion);
  return fmt::format("weightcast-live-{}-{:x}", ::geteuid(),
                     stable_hash(terms + credentials.prove(Credentials::Side::caller, terms)));
}

}  // namespace

void StreamClient::attach() {
  const std::string name = fmt::format("{}-{}", stream_name(publisher_, setup_), generation_);
  retry_.after(Seconds(1), [this] { attach(); });
  if (auto acceptor = Acceptor::listen_locally(loop_, name)) {
    stream_.reset();
    stream_ = std::make_unique<NodeStream>(loop_, inbox_, setup_, publisher_, std::move(acceptor),
                                           version_);
  }
  Fd socket = connect_locally(name);
  if (!socket) {
    // Its owner may be about to listen, or just have ended. If not, the name is another user's.
    constexpr int kTriesForName = 50;
    if (++failed_tries_ % kTriesForName == 0) ++generation_;
    retry_.after(Seconds(0.01), [this] { attach(); });
    return;
  }
  retry_.cancel();
  connection_ = make_connection(loop_, Socket(loop_, std::move(socket)), kTimeToFrozen);
  connection_->start(
      {[this](const Envelope& envelope) { on_news(expect<msg::StreamNews>(envelope.message)); },
       [this](const Error&) { on_stream_lost(); }});
  report_status();
}

void StreamClient::detach(const Task& then) {
  connection_.reset();
  retry_.cancel();
  stream_ ? stream_->hand_over(then) : then();
}

void StreamClient::on_given(const std::shared_ptr<const LeasedVersion>& version) {
  in_use_ = version->info.number;
  if (is_after(version->info.id, version_.get())) version_ = version;
  if (view_.handed_over != version_ || version_->info.id == version->info.id)
    view_.handed_over.reset();
  report_status();
  share_view();
}

void StreamClient::report_status() const {
  if (!connection_) return;
  connection_->send(0, msg::Attach{{static_cast<std::uint32_t>(::getpid()), in_use_},
                                   version_ ? version_->info.id : VersionId{}});
}

// While the user may still be at work on the last one.
void StreamClient::take_in_background(const std::string& lease_socket) {
  loop_.run_blocking([this, lease_socket, selection = setup_.selection,
                      timeout = setup_.group.peer_timeout, post = scope_.poster()] {
    try {
      IoWatchdog watchdog;
      const WaitLimits wait{timeout, watchdog, [end = deadline_after(timeout)] {
                              if (Clock::now() > end) fail(ErrorCode::network, "no answer", "");
                            }};
      post([this, version = LeasedVersion::take(lease_socket, selection, nullptr, wait)] {
        if (!is_after(version->info.id, version_.get())) return;
        view_.handed_over = version_ = version;
        share_view();
        report_status();
      });
    } catch (const std::exception&) {
      post([this, error = current_error()] {
        log(LogLevel::warning, "the newest version has ended with another worker: " + error.cause);
      });
    }
  });
}

void StreamClient::on_stream_lost() {
  if (Clock::now() - connection_->last_heard() > kTimeToFrozen / 2) ++generation_;
  connection_.reset();
  on_news({});
  attach();
}

void StreamClient::on_news(const msg::StreamNews& news) {
  if (news.ending && !view_.news.ending && is_after(news.newest, version_.get()))
    take_in_background(news.lease_socket);
  PublisherState state = view_.state;
  if (news.connected) {
    state = PublisherState::connected;
  } else if (news.closed) {
    state = PublisherState::closed;
  } else if (news.absence && state == PublisherState::connected) {
    state = PublisherState::lost;
    log(LogLevel::warning,
        fmt::format("the publisher at {} was lost ({}); waiting for it to come back", address_,
                    news.absence->cause));
  }
  if (news.connected && view_.run == 0) {
    log(LogLevel::debug, "subscribed to " + address_);
  } else if (news.connected && news.run != view_.run) {
    log(LogLevel::warning,
        fmt::format("another publisher has started at {}; following that", address_));
  }
  if (std::exchange(view_.state, state) != state) view_.since = Clock::now();
  if (news.run != 0) view_.run = news.run;
  view_.news = news;
  share_view();
}

void StreamClient::share_view() {
  ++view_.count;
  on_change_(view_);
}

void StreamClient::log(LogLevel level, const std::string& text) const {
  inbox_.put(Inbox::Log{level, printable(text)});
}

}  // namespace weightcast
