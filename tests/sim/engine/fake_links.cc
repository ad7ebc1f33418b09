#include "fake_links.h"

#include "wire/frame.h"

namespace weightcast::sim {

Cursor& link_cursor() {
  static Cursor& cursor = *new Cursor;
  return cursor;
}

std::shared_ptr<void> fake_call(Scheduler& loop, Seconds period, Seconds timeout,
                                std::function<bool()> is_silent,
                                std::function<void(bool answered)> then) {
  const auto timer = std::make_shared<Timer>(loop);
  timer->every(period, [&loop, timer = timer.get(), deadline = loop.now() + to_duration(timeout),
                        is_silent = std::move(is_silent), then = std::move(then)] {
    if (is_silent() && loop.now() < deadline) return;
    timer->cancel();
    then(!is_silent());
  });
  return timer;
}

namespace {

// A batch travels as Chunks, and then its payload as a page of Entries.
class FakeOutboundLink final : public OutboundLink {
 public:
  FakeOutboundLink(const FakeHost& host, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
                   Rank receiver, std::unique_ptr<Connection> connection)
      : host_(host),
        receiver_(receiver),
        jobs_(jobs),
        store_(std::move(store)),
        connection_(std::move(connection)),
        pace_(host.context.loop),
        scope_(host.context.loop) {}

  void start(Handlers handlers) override {
    handlers_ = std::move(handlers);
    connection_->start({[this](const Envelope& envelope) {
                          handlers_.on_want(std::get<msg::Want>(envelope.message));
                        },
                        [on_closed = handlers_.on_closed](const Error&) { on_closed(); }});
  }
  void send_digests(const msg::Digests& digests) override { connection_->send(0, digests); }
  void send_chunks(const Shipment& shipment) override {
    queue_.push(shipment);
    load_next();
  }
  Flow take_flow() override {
    return {.bytes = std::exchange(bytes_, 0), .strained = !queue_.empty()};
  }

 private:
  static constexpr std::size_t kWindow = 4;  // chunks, as a socket's buffer holds some

  void load_next() {
    if (busy_ || queue_.empty() || on_wire_ == kWindow) return;
    if (!host_.reads(receiver_)) {
      pace_.after(kHeartbeatPeriod, [this] { load_next(); });
      return;
    }
    busy_ = true;
    const Shipment next = queue_.pop(store_->layout, 1);
    const auto any_headroom = [&] { return static_cast<Headroom>(host_.world.below(3)); };
    governor_.observe(any_headroom(), any_headroom(), any_headroom());
    jobs_.run([this, store = store_, part = next.part, chunk = next.chunks.front(),
               coding = governor_.next_batch(store_->came_plain(next.chunks.front())),
               while_alive = scope_.poster(), handlers = handlers_](IoWatchdog&) {
      std::string payload(store->layout.granularity().batch_bytes, '\0');
      try {
        const ChunkHeader header = store->load(chunk, coding, payload, link_cursor(), part);
        payload.resize(header.length);
        store->sent += store->traffic_of(header, payload);
        while_alive([this, header, payload] { send(header, payload); });
      } catch (const Failure&) {
        while_alive(handlers.on_closed);
        throw;
      }
      return store->digests.claim_notice() ? handlers.on_digests_taken : nullptr;
    });
  }

  void send(const ChunkHeader& header, const std::string& payload) {
    const Clock::time_point now = host_.world.now();
    const Clock::time_point due = host_.book(receiver_, payload.size());
    ++on_wire_;
    host_.world.after(due - now, [this, header, payload, post = scope_.poster()] {
      post([this, header, payload] {
        --on_wire_;
        bytes_ += payload.size();
        connection_->send(0, msg::Chunks{{header}});
        connection_->send(0, msg::Entries{payload});
        load_next();
      });
    });
    busy_ = false;
    load_next();
  }

  const FakeHost& host_;
  Rank receiver_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  std::unique_ptr<Connection> connection_;
  Handlers handlers_;
  SendQueue queue_;
  std::size_t on_wire_ = 0;
  CompressionGovernor governor_{store_->options.compress};
  bool busy_ = false;
  std::uint64_t bytes_ = 0;
  Timer pace_;
  Scope scope_;
};

class FakeInboundLink final : public InboundLink {
 public:
  FakeInboundLink(const FakeHost& host, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
                  Rank upstream, Handlers handlers,
                  const std::function<std::shared_ptr<void>(FakeHost::Connected)>& call)
      : host_(host),
        upstream_(upstream),
        jobs_(jobs),
        store_(std::move(store)),
        handlers_(std::move(handlers)),
        call_(call(std::bind_front(&FakeInboundLink::open, this))) {}

  [[nodiscard]] bool is_answered() const override { return host_.answers(upstream_); }
  void want(const msg::Want& want) override {
    if (connection_) connection_->send(0, want);
  }
  Flow take_flow() override { return {.bytes = std::exchange(bytes_, 0)}; }

 private:
  void open(std::unique_ptr<Connection> connection) {
    const Handlers handlers = handlers_;
    if (!connection) {
      handlers.on_broken(make_error(ErrorCode::network, "no answer", ""));
      return;
    }
    connection_ = std::move(connection);
    connection_->start(
        {[this](const Envelope& envelope) { on_message(envelope.message); }, handlers.on_broken});
    handlers.on_open();
  }

  void on_message(const Message& message) {
    if (const auto* digests = std::get_if<msg::Digests>(&message)) {
      Handlers(handlers_).on_digests(*digests);
    } else if (const auto* chunks = std::get_if<msg::Chunks>(&message)) {
      headers_ = chunks->headers;
    } else {
      std::string payload = std::get<msg::Entries>(message).page;
      bytes_ += payload.size();
      if (host_.damages()) payload[host_.world.below(payload.size())] ^= 1;
      jobs_.run([store = store_, headers = headers_, payload,
                 on_delivery = handlers_.on_delivery](IoWatchdog& watchdog) {
        return std::bind_front(on_delivery,
                               store->accept({headers, payload}, link_cursor(), watchdog));
      });
    }
  }

  const FakeHost& host_;
  Rank upstream_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  Handlers handlers_;
  std::shared_ptr<void> call_;
  std::unique_ptr<Connection> connection_;
  std::vector<ChunkHeader> headers_;
  std::uint64_t bytes_ = 0;
};

}  // namespace

void FakeLinks::serve(std::shared_ptr<ChunkStore> store, OnLink on_link) {
  chunks_ = std::move(store);
  on_link_ = std::move(on_link);
  for (auto& [rank, connection] : std::exchange(early_callers_, {}))
    accept(rank, std::move(connection));
}

void FakeLinks::accept(Rank rank, std::unique_ptr<Connection> connection) {
  if (jobs_.stopped()) return;
  if (on_link_) {
    on_link_(rank, std::make_unique<FakeOutboundLink>(host_, jobs_, chunks_, rank,
                                                      std::move(connection)));
  } else {
    early_callers_.emplace_back(rank, std::move(connection));
  }
}

std::unique_ptr<InboundLink> FakeLinks::connect(Rank upstream, InboundLink::Handlers handlers) {
  return std::make_unique<FakeInboundLink>(
      host_, jobs_, chunks_, upstream, std::move(handlers), [&](FakeHost::Connected done) {
        return host_.dial(upstream, id_, std::nullopt, std::move(done));
      });
}

std::unique_ptr<InboundLink> FakeLinks::await_call(const msg::CallBack& call,
                                                   InboundLink::Handlers handlers) {
  return std::make_unique<FakeInboundLink>(
      host_, jobs_, chunks_, call.peer, std::move(handlers), [&](FakeHost::Connected done) {
        const auto waiting = std::make_shared<FakeHost::Connected>(std::move(done));
        awaited_[call.link] = waiting;
        return waiting;
      });
}

void FakeLinks::accept_call_back(std::uint64_t link, std::unique_ptr<Connection> connection) {
  if (const auto waiting = std::exchange(awaited_[link], {}).lock())
    (*waiting)(std::move(connection));
}

void FakeLinks::call_back(const msg::CallBack& call) {
  call_backs_[call.peer] =
      host_.dial(call.peer, id_, call.link, [this, call](std::unique_ptr<Connection> connection) {
        if (connection) accept(call.peer, std::move(connection));
      });
}

}  // namespace weightcast::sim
