#include <future>

#include "base/strings.h"
#include "base/system.h"
#include "core/parallelism.h"
#include "engine/pubsub/checkpoint_reader.h"
#include "engine/pubsub/host_memory.h"
#include "engine/pubsub/live_host.h"
#include "engine/pubsub/publisher_status.h"
#include "health/status_server.h"
#include "live/live_coordinator.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

std::unique_ptr<Acceptor> open_publisher_port(EventLoop& loop, const Endpoint& endpoint) {
  if (auto acceptor = Acceptor::listen(loop, endpoint)) return acceptor;
  fail(ErrorCode::network, fmt::format("cannot listen: port {} is in use", endpoint.port),
       "see whether another publisher is running here, or choose a port with --port");
}

std::vector<VersionInfo::Note> notes_of(const Metadata& metadata) {
  constexpr std::size_t kBytesPerNote = 16;
  std::vector<VersionInfo::Note> notes;
  std::size_t bytes = 0;
  for (const auto& [key, value] : metadata) {
    bytes += kBytesPerNote + key.size() + value.size();
    notes.push_back({key, value});
  }
  if (bytes > limits::kMetadataBytes) {
    fail(ErrorCode::limit,
         fmt::format("the metadata has {}, past the limit of {}", format_size(bytes),
                     format_size(limits::kMetadataBytes)),
         "publish large values as tensors");
  }
  return notes;
}

}  // namespace

// Writes each new version into the publisher's memory, so that its differences from the next are
// few. Thread-safe. Jobs hold it by shared pointer.
class Compactor {
 public:
  // True if the caller is to start run().
  bool offer(VersionPtr version) {
    const std::scoped_lock lock(mutex_);
    next_ = std::move(version);
    return !std::exchange(running_, true);
  }

  void run() {
    while (const VersionPtr version = take()) {
      try {
        for (const auto& chunk : version->chunks) chunk->put_in_place();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is whole as it is
      }
    }
  }

 private:
  VersionPtr take() {
    const std::scoped_lock lock(mutex_);
    running_ = next_ != nullptr;
    return std::exchange(next_, nullptr);
  }

  std::mutex mutex_;
  VersionPtr next_;
  bool running_ = false;
};

class Publisher::Impl : Pinned {
 public:
  explicit Impl(const LiveOptions& options)
      : options_(options),
        setup_(options, local_host_name(), 0),
        loop_([this](const Error& error) { inbox_.put(on_host(error, setup_.membership.host)); }) {
    const Endpoint endpoint = parse_listen_address(options.listen, {"", kPublisherPort}, "--port");
    allow_open_files(open_files_to_coordinate(setup_.membership));
    on_loop([&] { service_ = std::make_unique<Service>(*this, endpoint); });
  }
  ~Impl() {  // NOLINT(bugprone-exception-escape): only when out of memory
    loop_.post([this] { service_.reset(); });
  }

  [[nodiscard]] std::uint16_t port() const { return port_; }

  std::int64_t publish(const std::function<void(VersionWriter&)>& write,
                       std::optional<std::int64_t> number, const Metadata& metadata) {
    attend();
    const VersionInfo last = newest_ ? newest_->info : VersionInfo{};
    if (number.value_or(0) < 0 || (newest_ && number.value_or(INT64_MAX) <= last.number)) {
      fail(ErrorCode::usage,
           newest_ ? fmt::format("version {} does not come after {}", number.value_or(last.number),
                                 last.number)
                   : "the version is below 0",
           "give a number that rises from 0 or more, or leave it out");
    }
    VersionInfo info{
        {run_, last.id.sequence + 1}, number ? *number : last.number + 1, notes_of(metadata)};
    VersionWriter writer(allocator_, newest_, pool_,
                         memory_helpers(usable_cores(), setup_.transfer));
    write(writer);
    newest_ = writer.finish(std::move(info));
    loop_.post([this, version = newest_] {
      service_->host.member().hold(version);
      service_->coordinator->publish(version->info, version->table);
      if (compactor_->offer(version))
        loop_.run_blocking([compactor = compactor_] { compactor->run(); });
    });
    return newest_->info.number;
  }

  void attend() {
    if (closed_) fail(ErrorCode::usage, "the publisher has been closed", "make another");
    attend_to_user(options_, inbox_);
  }
  void warn(const std::string& text) { inbox_.put(Inbox::Log{LogLevel::warning, printable(text)}); }

  PublisherStatus status() {
    PublisherStatus status;
    on_loop([&] { status = service_->status(); });
    return status;
  }

  // Returns the last status, whether or not that `suffices`.
  PublisherStatus await(Clock::time_point deadline,
                        const std::function<bool(const PublisherStatus&)>& suffices) {
    while (true) {
      attend();
      {
        const std::scoped_lock lock(mutex_);
        has_changed_ = false;
      }
      PublisherStatus now = status();
      if (suffices(now) || Clock::now() >= deadline) return now;
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, std::min(deadline, Clock::now() + WaitLimits::kCheckPeriod),
                          [&] { return has_changed_; });
    }
  }

  void close(Seconds linger) {
    if (closed_) return;
    const auto is_served = [](const SubscriberStatus& each) { return each.lag == 0 || each.error; };
    if (linger != Seconds(0)) {
      const PublisherStatus last = await(deadline_after(linger), [&](const auto& now) {
        return std::ranges::all_of(now.subscribers, is_served);
      });
      if (const auto behind = those_behind(last); !behind.empty())
        warn("closing, though " + list_some(behind));
      attend();
    }
    on_loop([this] { service_->coordinator->close(); });
    closed_ = true;
  }

 private:
  // All that lives on the loop.
  struct Service {
    Service(Impl& owner, const Endpoint& endpoint)
        : host(owner.loop_, owner.inbox_, owner.setup_, owner.allocator_,
               open_publisher_port(owner.loop_, endpoint),
               {[] {}, [](const Error&) {},
                [this](Purpose purpose, Socket socket) {
                  purpose == Purpose::status ? status_server.serve(std::move(socket))
                                             : coordinator->accept(host.connect(std::move(socket)));
                }}),
          status_server(
              owner.loop_, [this](const StatusServer::Request& request, const auto& done) {
                const Peer& self = host.context().self;
                done(request.json ? status_json(status(), self) : status_text(status(), self));
              }) {
      auto [ours, theirs] = make_socket_pair();
      coordinator = std::make_unique<LiveCoordinator>(
          host.context(), owner.run_, host.connect(Socket(owner.loop_, std::move(theirs))),
          [&owner] {
            const std::scoped_lock lock(owner.mutex_);
            owner.has_changed_ = true;
            owner.changed_.notify_all();
          });
      host.member().subscribe(host.connect(Socket(owner.loop_, std::move(ours))));
      status_server.listen_locally(owner.run_);
      owner.port_ = host.context().self.contact.port;
    }

    PublisherStatus status() { return status_of(coordinator->nodes(), host.member()); }

    LiveHost host;
    StatusServer status_server;
    std::unique_ptr<LiveCoordinator> coordinator;
  };

  // Waits for it, and throws what it throws.
  void on_loop(const Task& task) {
    std::packaged_task<void()> packaged(task);
    std::future<void> result = packaged.get_future();
    loop_.post(
        [shared = std::make_shared<decltype(packaged)>(std::move(packaged))] { (*shared)(); });
    try {
      result.get();
    } catch (const Failure& failure) {
      throw Failure(on_host(failure.error(), setup_.membership.host));
    }
  }

  const LiveOptions options_;
  const LiveSetup setup_;
  const std::uint64_t run_ = random_number() | 1U;
  const std::shared_ptr<Allocator> allocator_ = std::make_shared<PrivateAllocator>();
  const std::shared_ptr<Compactor> compactor_ = std::make_shared<Compactor>();
  std::uint16_t port_ = 0;
  VersionPtr newest_;
  bool closed_ = false;
  ThreadPool pool_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_changed_ = false;
  Inbox inbox_;
  std::unique_ptr<Service> service_;
  EventLoop loop_;  // last, so that all of the above outlive its thread
};

Publisher::Publisher(const LiveOptions& options) : impl_(std::make_unique<Impl>(options)) {}
Publisher::Publisher(Publisher&& other) noexcept = default;
Publisher& Publisher::operator=(Publisher&& other) noexcept = default;
Publisher::~Publisher() = default;

std::uint16_t Publisher::port() const { return impl_->port(); }

std::int64_t Publisher::publish(const std::vector<Tensor>& tensors,
                                std::optional<std::int64_t> version, const Metadata& metadata) {
  return publish(source_of(tensors), version, metadata);
}

std::int64_t Publisher::publish(const TensorSource& source, std::optional<std::int64_t> version,
                                const Metadata& metadata) {
  return impl_->publish(source, version, metadata);
}

std::int64_t Publisher::publish_files(const std::string& folder,
                                      std::optional<std::int64_t> version,
                                      const Metadata& metadata) {
  if (folder.empty() || folder.find('\0') != std::string::npos)
    fail(ErrorCode::usage, fmt::format("'{}' is no path", folder), "name a checkpoint's folder");
  const auto write = [&](VersionWriter& writer) {
    read_checkpoint(
        folder, writer, [&] { impl_->attend(); },
        [&](const std::string& text) { impl_->warn(text); });
  };
  try {
    return impl_->publish(write, version, metadata);
  } catch (const Failure& failure) {
    throw Failure(on_host(failure.error(), local_host_name()));
  }
}

void Publisher::wait(std::optional<int> subscribers, std::optional<Seconds> timeout) {
  if (subscribers.value_or(0) < 0)
    fail(ErrorCode::usage, "the number of subscribers is below 0", "leave it out to wait for all");
  const auto up_to_date = [](const PublisherStatus& status) {
    return std::ranges::count(status.subscribers, 0U, &SubscriberStatus::lag);
  };
  const auto wanted = [&](const PublisherStatus& status) {
    return subscribers ? *subscribers : std::ssize(status.subscribers);
  };
  const auto suffices = [&](const PublisherStatus& status) {
    return up_to_date(status) >= wanted(status);
  };
  const PublisherStatus status = impl_->await(deadline_after(timeout), suffices);
  if (suffices(status)) return;
  std::vector<std::string> behind = those_behind(status);
  if (const auto missing = wanted(status) - std::ssize(status.subscribers); missing > 0)
    behind.insert(behind.begin(),
                  fmt::format("{} {} not connected", missing, missing == 1 ? "is" : "are"));
  throw Failure({.code = ErrorCode::timeout,
                 .host = local_host_name(),
                 .cause = fmt::format(
                     "after {:g} s, {} of {} subscribers {}: {}",
                     timeout.value_or(Seconds()).count(), up_to_date(status), wanted(status),
                     status.version ? fmt::format("have version {}", *status.version) : "are there",
                     list_some(behind)),
                 .remedy = "wait longer, or for fewer; 'weightcast status' shows them all"});
}

PublisherStatus Publisher::status() const { return impl_->status(); }

void Publisher::close(Seconds linger) { impl_->close(linger); }

}  // namespace weightcast
