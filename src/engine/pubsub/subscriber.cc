#include <unistd.h>

#include "base/strings.h"
#include "engine/pubsub/node_stream.h"
#include "engine/pubsub/update.h"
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

std::map<std::string_view, Digest> digests_by_name(const LeasedVersion& version,
                                                   const TensorSelection& selection) {
  std::map<std::string_view, Digest> digests;
  for (std::size_t at = 0; const TableItem& item : version.table->items) {
    const Digest& digest = version.digests[at++];
    if (!item.dtype.empty() && selection.has(item)) digests[item.name] = digest;
  }
  return digests;
}

// `earlier` may be null.
Update update_to(const LeasedVersion& version, const LeasedVersion* earlier,
                 const TensorSelection& selection) {
  Update update = make_update(version.info, *version.table, selection, [&](EntryId entry) {
    return version.memory->bytes().subspan(version.offsets.by_entry[entry].value_or(0),
                                           version.table->layout.manifest()[entry].size);
  });
  update.memory = version.memory;
  if (earlier == nullptr) return update;
  update.restarted = earlier->info.id.run != version.info.id.run;
  const auto now = digests_by_name(version, selection);
  const auto before = digests_by_name(*earlier, selection);
  std::erase_if(update.changed, [&](const std::string& name) {
    return before.contains(name) && before.at(name) == now.at(name);
  });
  for (const auto& [name, digest] : before) {
    if (!now.contains(name)) update.removed.emplace_back(name);
  }
  return update;
}

}  // namespace

std::string_view to_string(PublisherState state) {
  constexpr std::array kStateNames{"awaited", "connected", "closed", "lost"};
  return kStateNames.at(static_cast<std::size_t>(state));
}

class Subscriber::Impl : Pinned {
 public:
  Impl(const std::string& address, const LiveOptions& options)
      : options_(options),
        address_(printable(address)),
        publisher_(parse_host_port(address)),
        setup_(options, publisher_.host, 1),
        loop_([this](const Error& error) { inbox_.put(on_host(error, setup_.membership.host)); }) {
    loop_.post([this] {
      attachment_ = std::make_unique<Attachment>(loop_);
      attach();
    });
  }
  ~Impl() {  // NOLINT(bugprone-exception-escape): only when out of memory
    loop_.post([this] { attachment_.reset(); });
  }

  [[nodiscard]] PublisherState state() const { return view().state; }

  std::optional<Update> next(std::optional<Seconds> timeout) {
    const Clock::time_point began = Clock::now();
    const Clock::time_point deadline = deadline_after(timeout);
    while (true) {
      const View seen = view();
      attend_to_user(options_, inbox_);
      if (is_news(seen.news.newest)) {
        if (auto update = take(seen)) return update;
      } else if (seen.state == PublisherState::closed &&
                 std::exchange(told_of_end_, seen.run) != seen.run) {
        return std::nullopt;
      } else if (seen.news.error) {
        throw Failure(*seen.news.error);
      }
      const Clock::time_point now = Clock::now();
      const bool is_overdue = seen.state != PublisherState::connected &&
                              now - std::max(began, seen.since) > setup_.group.join_timeout;
      if (now >= deadline || is_overdue) fail_waiting(seen, now - began, is_overdue);
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, std::min(deadline, now + WaitLimits::kCheckPeriod),
                          [&] { return view_.count != seen.count; });
    }
  }

 private:
  // What the loop knows, for the user's thread.
  struct View {
    std::uint64_t count = 0;  // of its changes
    msg::StreamNews news;     // empty between two streams
    PublisherState state = PublisherState::awaited;
    Clock::time_point since;
    std::uint64_t run = 0;  // of the last publisher
  };

  // All that lives on the loop.
  struct Attachment {
    explicit Attachment(EventLoop& loop) : retry(loop) {}

    int generation = 0;  // counts the names whose streams have not answered
    int failed_tries = 0;
    std::unique_ptr<NodeStream> stream;  // if it runs here
    std::unique_ptr<Connection> connection;
    std::shared_ptr<const LeasedVersion> version;
    Timer retry;
  };

  // ---- On the user's thread ----

  [[nodiscard]] View view() const {
    const std::scoped_lock lock(mutex_);
    return view_;
  }

  [[nodiscard]] bool is_news(const VersionId& id) const {
    return id.run != 0 &&
           (!given_ || id.run != given_->info.id.run || id.sequence > given_->info.id.sequence);
  }

  // Empty if the stream has ended meanwhile.
  std::optional<Update> take(const View& seen) {
    IoWatchdog watchdog;
    const WaitLimits wait{Seconds::max(), watchdog, [&] {
                            attend_to_user(options_, inbox_);
                            if (view().news.lease_socket != seen.news.lease_socket)
                              fail(ErrorCode::network, "it has ended", "");
                          }};
    // So that the new version can take the old one's memory.
    if (given_) given_->memory->release();
    std::shared_ptr<const LeasedVersion> version;
    try {
      version = LeasedVersion::take(seen.news.lease_socket, setup_.selection, given_.get(), wait);
    } catch (const Failure& failure) {
      keep_given();
      if (failure.error().code != ErrorCode::network) throw;
      return std::nullopt;
    } catch (...) {
      keep_given();
      throw;
    }
    Update update = update_to(*version, given_.get(), setup_.selection);
    given_ = version;
    given_is_lost_ = false;
    loop_.post([this, version] {
      attachment_->version = version;
      report_status();
    });
    return update;
  }

  void keep_given() { given_is_lost_ = given_ && !given_->memory->reacquire(); }

  [[noreturn]] void fail_waiting(const View& seen, Seconds waited, bool is_overdue) const {
    Error error{.code = ErrorCode::timeout,
                .host = setup_.membership.host,
                .cause = fmt::format("no new version has come from {} in {:.1f} s", address_,
                                     waited.count()),
                .remedy = "call again, or wait longer"};
    if (seen.state != PublisherState::connected) {
      error.cause += ", since no publisher is connected";
      if (seen.news.absence) error.cause += " (" + seen.news.absence->cause + ")";
      error.remedy = fmt::format("check that it is running at that address{}",
                                 is_overdue ? ", or raise --join-timeout" : "");
      if (is_overdue) error.code = ErrorCode::member_lost;
    }
    if (given_is_lost_) {
      error.code = ErrorCode::member_lost;
      error.cause += ", and the last update was being replaced when that was interrupted";
      error.remedy = "do not use its tensors, and call again";
    }
    throw Failure(error);
  }

  // ---- On the loop ----

  void attach() {
    Attachment& own = *attachment_;
    const std::string name = fmt::format("{}-{}", stream_name(publisher_, setup_), own.generation);
    own.retry.after(Seconds(1), [this] { attach(); });  // in case this throws
    if (auto acceptor = Acceptor::listen_locally(loop_, name)) {
      own.stream.reset();
      own.stream = std::make_unique<NodeStream>(loop_, inbox_, setup_, publisher_,
                                                std::move(acceptor), own.version);
    }
    Fd socket = connect_locally(name);
    if (!socket) {
      // Its owner may be about to listen, or just have ended. If not, the name is another user's.
      constexpr int kTriesForName = 50;
      if (++own.failed_tries % kTriesForName == 0) ++own.generation;
      own.retry.after(Seconds(0.01), [this] { attach(); });
      return;
    }
    own.retry.cancel();
    own.connection = make_connection(loop_, Socket(loop_, std::move(socket)), kTimeToFrozen);
    own.connection->start(
        {[this](const Envelope& envelope) { on_news(expect<msg::StreamNews>(envelope.message)); },
         [this](const Error&) { on_stream_lost(); }});
    report_status();
  }

  void report_status() const {
    const Attachment& own = *attachment_;
    if (!own.connection) return;
    own.connection->send(
        0, msg::Attach{{static_cast<std::uint32_t>(::getpid()),
                        own.version ? std::optional(own.version->info.number) : std::nullopt}});
  }

  void on_stream_lost() {
    Attachment& own = *attachment_;
    if (Clock::now() - own.connection->last_heard() > kTimeToFrozen / 2) ++own.generation;
    own.connection.reset();
    on_news({});
    attach();
  }

  void on_news(const msg::StreamNews& news) {
    const std::scoped_lock lock(mutex_);
    PublisherState state = view_.state;
    if (news.connected) {
      state = PublisherState::connected;
    } else if (news.closed) {
      state = PublisherState::closed;
    } else if (news.absence && state == PublisherState::connected) {
      state = PublisherState::lost;
      log(LogLevel::warning, "the publisher at {} was lost ({}); waiting for it to come back",
          news.absence->cause);
    }
    if (news.connected && news.run != view_.run) {
      view_.run == 0
          ? log(LogLevel::debug, "subscribed to {}")
          : log(LogLevel::warning, "another publisher has started at {}; following that");
    }
    if (std::exchange(view_.state, state) != state) view_.since = Clock::now();
    if (news.run != 0) view_.run = news.run;
    view_.news = news;
    ++view_.count;
    changed_.notify_all();
  }

  // The format's first argument is the publisher's address.
  template <class... Args>
  void log(LogLevel level, fmt::format_string<const std::string&, const Args&...> format,
           const Args&... args) {
    inbox_.put(Inbox::Log{level, printable(fmt::format(format, address_, args...))});
  }

  const LiveOptions options_;
  const std::string address_;
  const HostPort publisher_;
  const LiveSetup setup_;
  std::shared_ptr<const LeasedVersion> given_;
  bool given_is_lost_ = false;
  std::uint64_t told_of_end_ = 0;  // of this run

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  View view_;
  Inbox inbox_;
  std::unique_ptr<Attachment> attachment_;
  EventLoop loop_;  // last, so that all of the above outlive its thread
};

Subscriber::Subscriber(const std::string& address, const LiveOptions& options)
    : impl_(std::make_unique<Impl>(address, options)) {}
Subscriber::Subscriber(Subscriber&& other) noexcept = default;
Subscriber& Subscriber::operator=(Subscriber&& other) noexcept = default;
Subscriber::~Subscriber() = default;

std::optional<Update> Subscriber::next(std::optional<Seconds> timeout) {
  return impl_->next(timeout);
}

PublisherState Subscriber::publisher_state() const { return impl_->state(); }

}  // namespace weightcast
