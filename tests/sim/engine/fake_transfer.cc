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
      jobs_(jobs),
      send_(std::move(send)),
      store_(std::make_shared<FailingStore>(call, host.context.rank,
                                            Disk{host.disk_fails, host.on_store_changed})),
      links_(host, id, jobs) {}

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

}  // namespace weightcast::sim
