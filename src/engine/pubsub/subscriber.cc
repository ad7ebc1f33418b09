#include "engine/pubsub/stream_client.h"
#include "engine/pubsub/update.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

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
      client_ = std::make_unique<StreamClient>(loop_, inbox_, setup_, publisher_, address_,
                                               [this](const View& view) {
                                                 const std::scoped_lock lock(mutex_);
                                                 view_ = view;
                                                 changed_.notify_all();
                                               });
      client_->attach();
    });
  }
  ~Impl() {  // NOLINT(bugprone-exception-escape): only when out of memory
    loop_.post([this] { client_->detach([this] { client_.reset(); }); });
  }

  [[nodiscard]] PublisherState state() const { return view().state; }
  [[nodiscard]] bool has_new_publisher() const {
    return given_ && view().run != given_->info.id.run;
  }

  std::optional<Update> next(std::optional<Seconds> timeout) {
    std::optional<Update> update;
    try {
      update = await_update(timeout);
    } catch (const Failure& failure) {
      if (!given_is_lost_) throw;
      fail_given_is_lost(failure.error().cause);
    }
    if (given_is_lost_) fail_given_is_lost("the publisher has been closed");
    return update;
  }

 private:
  using View = StreamClient::View;

  [[nodiscard]] View view() const {
    const std::scoped_lock lock(mutex_);
    return view_;
  }

  [[nodiscard]] bool is_news(const VersionId& id) const { return is_after(id, given_.get()); }

  // Whether it has been given a version of the present publisher, and `version` is an earlier
  // one's.
  [[nodiscard]] bool has_followed(std::uint64_t run, const LeasedVersion& version) const {
    return given_ && given_->info.id.run == run && version.info.id.run != run;
  }

  std::optional<Update> await_update(std::optional<Seconds> timeout) {
    const Clock::time_point began = Clock::now();
    const Clock::time_point deadline = deadline_after(timeout);
    while (true) {
      const View seen = view();
      attend_to_user(options_, inbox_);
      if (is_news(seen.news.newest)) {
        if (const auto version = take(seen.news.lease_socket)) return give(version);
      } else if (seen.handed_over && is_news(seen.handed_over->info.id) &&
                 !has_followed(seen.run, *seen.handed_over)) {
        return give(seen.handed_over);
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

  // Null if the stream has ended meanwhile. The user cannot interrupt it, since the last update's
  // memory may be halfway to the new version.
  std::shared_ptr<const LeasedVersion> take(const std::string& lease_socket) {
    IoWatchdog watchdog;
    const WaitLimits wait{Seconds::max(), watchdog, [&] {
                            if (view().news.lease_socket != lease_socket)
                              fail(ErrorCode::network, "it has ended", "");
                          }};
    if (given_) given_->memory->release();
    try {
      return LeasedVersion::take(lease_socket, setup_.selection, given_.get(), wait);
    } catch (const std::exception&) {
      given_is_lost_ = given_ && !given_->memory->reacquire();
      if (current_error().code != ErrorCode::network) throw;
      return nullptr;
    }
  }

  Update give(const std::shared_ptr<const LeasedVersion>& version) {
    Update update = update_to(*version, given_.get(), setup_.selection);
    given_ = version;
    given_is_lost_ = false;
    loop_.post([this, version] { client_->on_given(version); });
    return update;
  }

  [[noreturn]] void fail_given_is_lost(const std::string& cause) const {
    throw Failure({.code = ErrorCode::member_lost,
                   .host = setup_.membership.host,
                   .cause = cause + ", and the last update was being replaced when that failed",
                   .remedy = "do not use its tensors, and call again"});
  }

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
    throw Failure(error);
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
  std::unique_ptr<StreamClient> client_;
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

bool Subscriber::has_new_publisher() const { return impl_->has_new_publisher(); }

PublisherState Subscriber::publisher_state() const { return impl_->state(); }

}  // namespace weightcast
