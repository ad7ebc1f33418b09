#include "engine/pubsub/node_stream.h"

#include "base/system.h"
#include "core/parallelism.h"
#include "net/local_socket.h"

namespace weightcast {

NodeStream::NodeStream(EventLoop& loop, Inbox& inbox, const LiveSetup& setup, HostPort publisher,
                       std::unique_ptr<Acceptor> acceptor,
                       const std::shared_ptr<const LeasedVersion>& own)
    : loop_(loop),
      publisher_(std::move(publisher)),
      peer_timeout_(setup.group.peer_timeout),
      lessor_(std::make_shared<Lessor>(allocator_, memory_helpers(usable_cores(), setup.transfer))),
      news_{.lease_socket = fmt::format("weightcast-lease-{:x}", random_number())},
      host_(loop, inbox, setup, allocator_, nullptr,
            {[this] { send_news(); },
             [this](const Error& error) {
               absent_since_ = loop_.now();
               on_absent(error);
             }}),
      redial_(loop),
      lease_acceptor_(Acceptor::listen_locally(loop, news_.lease_socket)),
      acceptor_(std::move(acceptor)),
      scope_(loop) {
  if (!lease_acceptor_) fail_system(ErrorCode::network, EADDRINUSE, "listen", news_.lease_socket);
  lease_acceptor_->start(
      [this](Socket socket) {
        if (!is_this_user(socket.fd())) return;
        loop_.run_blocking([lessor = lessor_,
                            channel = std::make_shared<Channel>(std::move(socket)),
                            timeout = peer_timeout_] { lessor->serve(*channel, timeout); });
      },
      [](int) {});
  acceptor_->start([this](Socket socket) { attach(std::move(socket)); }, [](int) {});
  own ? inherit(own, setup.selection) : call_publisher();
}

// It takes a copy, since the last stream may only be frozen, and count on its memory.
void NodeStream::inherit(const std::shared_ptr<const LeasedVersion>& own,
                         const TensorSelection& selection) {
  loop_.run_blocking([this, own, selection, allocator = allocator_, post = scope_.poster()] {
    VersionPtr copy;
    try {
      copy = copy_version(own->info, own->table, selection, allocator, own->memory->bytes());
      if (copy->item_digests() != own->digests) copy.reset();  // the user has written to it
    } catch (const std::exception&) {
      copy.reset();  // which costs only bytes
    }
    post([this, copy] {
      if (copy) host_.member().hold(copy);
      call_publisher();
    });
  });
}

void NodeStream::call_publisher() {
  constexpr Seconds kTimeToDial{5};
  const auto on_connected = [this](Socket socket, const Endpoint& endpoint) {
    refusal_.reset();
    host_.subscribe(std::move(socket), endpoint);
  };
  const auto on_failed = [this](const Error& error) {
    refusal_.reset();
    if (error.code != ErrorCode::network) {
      refusal_ = on_host(error, host_.context().self.host);
      refusal_->cause = "cannot subscribe to " + error.cause;
    }
    on_absent(error);
  };
  dialer_ = std::make_unique<NameDialer>(
      loop_, host_.context().membership.credentials,
      NameDialer::Target{.hosts = {publisher_.host},
                         .ports = {publisher_.port.value_or(kPublisherPort)}},
      Introduction{.purpose = Purpose::subscribe}, kTimeToDial,
      Dialer::Handlers{on_connected, on_failed});
}

// The pause grows with the wait, so a publisher that is a moment late costs only a moment.
void NodeStream::on_absent(const Error& error) {
  constexpr Seconds kShortestPause{0.01};
  constexpr Seconds kLongestPause{0.5};
  const Seconds waited = loop_.now() - absent_since_;
  redial_.after(std::clamp(waited / 8, kShortestPause, kLongestPause),
                [this] { call_publisher(); });
  news_.absence = error;
  send_news();
}

void NodeStream::attach(Socket socket) {
  if (!is_this_user(socket.fd())) return;
  const auto worker = workers_.insert(workers_.end(), {host_.connect(std::move(socket))});
  worker->connection->start({[this, worker](const Envelope& envelope) {
                               worker->state = expect<msg::Attach>(envelope.message);
                               report_workers();
                             },
                             [this, worker](const Error&) {
                               workers_.erase(worker);
                               report_workers();
                             }});
  worker->connection->send(0, news_);
}

void NodeStream::report_workers() {
  std::vector<WorkerStatus> statuses;
  for (const Worker& worker : workers_) {
    if (worker.state) statuses.push_back(worker.state->status);
  }
  host_.member().set_workers(std::move(statuses));
  end_if_handed_over();
}

void NodeStream::hand_over(Task then) {
  constexpr Seconds kTimeToHandOver{15};
  news_.ending = true;
  send_news();
  on_handed_over_ = std::move(then);
  hand_over_deadline_.after(kTimeToHandOver, [this] { std::exchange(on_handed_over_, {})(); });
  end_if_handed_over();
}

void NodeStream::end_if_handed_over() {
  const auto has_newest = [&](const Worker& worker) {
    return news_.newest.run == 0 || !worker.state || worker.state->leased == news_.newest;
  };
  if (on_handed_over_ && std::ranges::all_of(workers_, has_newest))
    hand_over_deadline_.after({}, [this] { std::exchange(on_handed_over_, {})(); });
}

void NodeStream::send_news() {
  const LiveMember& member = host_.member();
  news_.connected = member.is_subscribed();
  news_.closed = member.was_closed();
  news_.run = host_.context().group;
  // The coordinator finds another way round a network's faults.
  const std::optional<Error>& error = member.error();
  news_.error = news_.connected && error && error->code != ErrorCode::network ? error : refusal_;
  // One that was inherited may be of an older publisher than another subscriber's.
  if (const VersionPtr& newest = member.newest();
      newest && newest->info.id.run == news_.run && !news_.ending) {
    news_.newest = newest->info.id;
    lessor_->offer(newest);
  }
  for (const Worker& worker : workers_) worker.connection->send(0, news_);
}

}  // namespace weightcast
