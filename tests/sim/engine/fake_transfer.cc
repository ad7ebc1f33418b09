#include "fake_transfer.h"

#include "checking_sink.h"
#include "wire/catalog_pages.h"

namespace weightcast::sim {
namespace {

// Copied, because a job may outlive its member.
struct Disk {
  std::function<bool()> fails;
  Task on_changed;

  void use() const {
    if (fails()) fail(ErrorCode::destination, "the disk has failed", "");
  }
};

class FailingSink final : public ChunkSink {
 public:
  FailingSink(std::unique_ptr<ChunkSink> sink, Disk disk)
      : sink_(std::move(sink)), disk_(std::move(disk)) {}

  [[nodiscard]] bool has_in_place(EntryId entry) const override {
    return sink_->has_in_place(entry);
  }
  [[nodiscard]] std::size_t candidates(ChunkId chunk) const override {
    return sink_->candidates(chunk);
  }
  [[nodiscard]] bool has_only_base(ChunkId chunk) const override {
    return sink_->has_only_base(chunk);
  }
  std::optional<Content> read_candidate(ChunkId chunk, std::size_t candidate,
                                        std::span<char> buffer, Cursor& cursor) const override {
    return disk_.fails() ? std::nullopt : sink_->read_candidate(chunk, candidate, buffer, cursor);
  }
  bool write(ChunkId chunk, std::span<const char> bytes, std::optional<std::size_t> candidate,
             Cursor& cursor) override {
    disk_.use();
    return sink_->write(chunk, bytes, candidate, cursor);
  }
  Content read(ChunkId chunk, std::span<char> buffer, Cursor& cursor) const override {
    disk_.use();
    return sink_->read(chunk, buffer, cursor);
  }
  std::optional<Content> read_copy(ChunkId chunk, std::span<char> buffer,
                                   Cursor& cursor) const override {
    return sink_->read_copy(chunk, buffer, cursor);
  }
  bool spool(ChunkId chunk, std::span<const char> delta) override {
    disk_.use();
    return sink_->spool(chunk, delta);
  }
  std::span<char> read_spooled(ChunkId chunk, std::span<char> buffer) const override {
    return sink_->read_spooled(chunk, buffer);
  }
  void finish(EntryId entry, Cursor& cursor, IoWatchdog& watchdog) override {
    disk_.use();
    sink_->finish(entry, cursor, watchdog);
  }
  msg::Published publish(std::size_t most_change_bytes, IoWatchdog& watchdog) override {
    disk_.use();
    watchdog.step();
    disk_.on_changed();
    return sink_->publish(most_change_bytes, watchdog);
  }

 private:
  std::unique_ptr<ChunkSink> sink_;
  Disk disk_;
};

class FailingStore final : public MemoryStore {
 public:
  FailingStore(const Call& call, Rank rank, Disk disk)
      : MemoryStore(rank, call.sources[rank], call.destinations[rank],
                    call.bases.empty() ? nullptr : call.bases[rank]),
        disk_(std::move(disk)),
        call_(call),
        rank_(rank) {}

  void describe(msg::Begin& begin, bool offers) override {
    MemoryStore::describe(begin, offers);
    begin.paths.source = begin.terms.operation == Operation::pull ? "" : call_.transfer.source;
  }
  msg::Marked mark(const msg::Mark& order, std::uint64_t job, IoWatchdog& watchdog,
                   const Warn& warn) override {
    disk_.use();
    return MemoryStore::mark(order, job, watchdog, warn);
  }
  std::unique_ptr<ChunkSink> open_sink(const Orders& orders, const Layout& layout,
                                       const DigestTable& digests, IoWatchdog& watchdog) override {
    disk_.use();
    return std::make_unique<FailingSink>(
        call_.is_large ? make_checking_sink(layout, call_.content, *call_.destinations[rank_])
                       : MemoryStore::open_sink(orders, layout, digests, watchdog),
        disk_);
  }

 private:
  Disk disk_;
  const Call& call_;
  Rank rank_;
};

// All links run on one thread, and a codec's memory for each chunk would double the time of a run.
Cursor& link_cursor() {
  static Cursor& cursor = *new Cursor;
  return cursor;
}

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
    const Clock::time_point due =
        host_.bandwidth.book(host_.context.rank, receiver_, payload.size(), now);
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

// Asks for one chunk at a time, and fetches it from the call's content.
class FakePuller final : public ChunkFeed {
 public:
  FakePuller(const FakeHost& host, const Call& call, JobRunner& jobs, ChunkScheduler& chunks,
             Send send)
      : host_(host),
        call_(call),
        jobs_(jobs),
        chunks_(chunks),
        send_(std::move(send)),
        pace_(host.context.loop) {}

  void on_message(const Message& message) override {
    if (stopped_) return;
    if (const auto* share = std::get_if<msg::Share>(&message)) {
      asking_ = false;
      on_lacking(chunks_.divert(from_runs(share->chunks, store_->layout.chunk_count())));
    } else if (const auto* check = std::get_if<msg::Check>(&message)) {
      checks_ = unite(checks_, check->entries);
      all_checks_ = unite(all_checks_, checks_);
      if (assembled_) on_assembled();
    } else if (std::holds_alternative<msg::Release>(message) && classified_) {
      share_.clear();
      chunks_.undivert(chunks_.diverted());
    }
  }
  void describe(MemberStatus& /*status*/) const override {}
  void stop() override {
    stopped_ = true;
    pace_.cancel();
  }

  void on_resumed() override {
    if (!classified_ || stopped_) return;
    asking_ = false;
    on_classified(chunks_.in_hand());
    checks_ = all_checks_;
    if (assembled_) on_assembled();
  }
  void on_classified(const ChunkList& expected) override {
    classified_ = true;
    if (store_->options.dry_run) return;
    send_(msg::Inventory{to_runs(expected), true});
    on_lacking({});
  }
  void on_held(const ChunkList& chunks) override {
    for (const ChunkId chunk : chunks) share_.erase(chunk);
  }
  void on_lacking(const ChunkList& chunks) override {
    share_.insert(chunks.begin(), chunks.end());
    if (busy_ || stopped_) return;
    if (share_.empty()) {
      if (!std::exchange(asking_, true)) send_(msg::Ask{1});
      return;
    }
    busy_ = true;
    pace_.after(Seconds(store_->layout.granularity().chunk_bytes / host_.rate),
                [this, chunk = *share_.begin()] { fetch(chunk); });
  }
  void on_assembled() override {
    assembled_ = true;
    if (!store_->options.dry_run)
      send_(msg::Verified{store_->digests.fingerprint(), std::exchange(checks_, {})});
  }

 private:
  void fetch(ChunkId chunk) {
    const Extent extent = store_->layout.extent(chunk);
    jobs_.run([this, store = store_, chunk,
               bytes = call_.content.at(store_->layout.manifest()[extent.entry].path)
                           ->substr(extent.offset, extent.length)](IoWatchdog&) {
      Cursor cursor;
      Delivery delivery;
      store->fetched += ByteCount::uncompressed(bytes.size());
      store->accept({{.chunk = chunk, .digest = digest_of(bytes)}, bytes, true}, cursor, delivery);
      return [this, chunk, delivery] {
        busy_ = false;
        share_.erase(chunk);
        if (!stopped_) chunks_.on_delivery(delivery);
        on_lacking({});
      };
    });
  }

  const FakeHost& host_;
  const Call& call_;
  JobRunner& jobs_;
  ChunkScheduler& chunks_;
  std::shared_ptr<ChunkStore> store_ = chunks_.store();
  Send send_;
  std::set<ChunkId> share_;
  Runs checks_;  // which always pass
  Runs all_checks_;
  bool classified_ = false;
  bool assembled_ = false;
  bool asking_ = false;
  bool busy_ = false;
  bool stopped_ = false;
  Timer pace_;
};

}  // namespace

FakeTransfer::FakeTransfer(const FakeHost& host, const Call& call, TransferId id, JobRunner& jobs,
                           Send send)
    : host_(host),
      call_(call),
      id_(id),
      jobs_(jobs),
      send_(std::move(send)),
      store_(std::make_shared<FailingStore>(call, host.context.rank,
                                            Disk{host.disk_fails, host.on_store_changed})) {}

void FakeTransfer::prepare(msg::Begin begin, std::function<void(msg::Begin, bool)> then) {
  if (begin.terms.operation == Operation::pull) begin.terms.sources = {call_.transfer.source};
  jobs_.poster()(std::bind_front(then, begin, false));
}

void FakeTransfer::list_origins() {
  IoWatchdog watchdog;
  const auto origin = std::make_shared<MemoryFolder>("origin", 0, call_.content);
  const auto listed = MemoryStore(0, origin, nullptr).list(watchdog, {}).source;
  Catalog catalog{.replicas = {{}}};
  for (const Entry& entry : listed->listing().entries())
    catalog.append(entry, {}, {entry.size > 0 ? StatedHash::Kind::sha256 : StatedHash::Kind::none});
  jobs_.run([this, pages = pack_catalog(catalog)](IoWatchdog&) {
    return [this, pages] { std::ranges::for_each(pages, send_); };
  });
}

std::unique_ptr<ChunkFeed> FakeTransfer::open_feed(const msg::Start& start,
                                                   const std::optional<BaseSample>& /*base*/,
                                                   const std::string& /*destination*/,
                                                   std::shared_ptr<const Catalog> catalog,
                                                   ChunkScheduler& chunks) {
  if (!catalog || !start.writes) return nullptr;
  return std::make_unique<FakePuller>(host_, call_, jobs_, chunks, send_);
}

void FakeTransfer::serve(std::shared_ptr<ChunkStore> store, OnLink on_link) {
  chunks_ = std::move(store);
  on_link_ = std::move(on_link);
  for (auto& [rank, connection] : std::exchange(early_callers_, {}))
    accept(rank, std::move(connection));
}

void FakeTransfer::accept(Rank rank, std::unique_ptr<Connection> connection) {
  if (jobs_.stopped()) return;
  if (on_link_) {
    on_link_(rank, std::make_unique<FakeOutboundLink>(host_, jobs_, chunks_, rank,
                                                      std::move(connection)));
  } else {
    early_callers_.emplace_back(rank, std::move(connection));
  }
}

std::unique_ptr<InboundLink> FakeTransfer::connect(Rank upstream, InboundLink::Handlers handlers) {
  return std::make_unique<FakeInboundLink>(
      host_, jobs_, chunks_, upstream, std::move(handlers), [&](FakeHost::Connected done) {
        return host_.dial(upstream, id_, std::nullopt, std::move(done));
      });
}

std::unique_ptr<InboundLink> FakeTransfer::await_call(const msg::CallBack& call,
                                                      InboundLink::Handlers handlers) {
  return std::make_unique<FakeInboundLink>(
      host_, jobs_, chunks_, call.peer, std::move(handlers), [&](FakeHost::Connected done) {
        const auto waiting = std::make_shared<FakeHost::Connected>(std::move(done));
        awaited_[call.link] = waiting;
        return waiting;
      });
}

void FakeTransfer::accept_call_back(std::uint64_t link, std::unique_ptr<Connection> connection) {
  if (const auto waiting = std::exchange(awaited_[link], {}).lock())
    (*waiting)(std::move(connection));
}

void FakeTransfer::call_back(const msg::CallBack& call) {
  call_backs_[call.peer] =
      host_.dial(call.peer, id_, call.link, [this, call](std::unique_ptr<Connection> connection) {
        if (connection) accept(call.peer, std::move(connection));
      });
}

}  // namespace weightcast::sim
