#include "dataplane/nccl_transfer.h"

#include <algorithm>

#include "core/parallelism.h"
#include "plan/rounds.h"
#include "transport/nccl/collective.h"
#include "transport/nccl/gpu.h"

namespace weightcast {

// From the loop to the threads.
struct NcclTransfer::Signals {
  void check() const {
    if (stopped) fail(ErrorCode::cancelled, "the NCCL transfer was stopped", "");
  }

  std::atomic<bool> stopped = false;
  std::atomic<bool> has_id = false;
  std::string id;  // written once, before `has_id`
};

// The job that waits for the Collective. It reaches its NcclTransfer only through `post_`.
class NcclTransfer::Driver : public std::enable_shared_from_this<Driver> {
 public:
  Driver(NcclTransfer& pass, const msg::Pass& order)
      : pass_(pass),
        post_(pass.jobs_.poster()),
        store_(pass.store_),
        transports_(pass.transports_),
        signals_(pass.signals_),
        silence_(pass.context_.options.peer_timeout),
        ranks_(from_runs(order.ranks, pass.context_.roster.size())),
        lacking_(pass.lacking_),
        packed_(pack_rounds(store_->layout, from_runs(order.chunks, store_->layout.chunk_count()),
                            ranks_, order.round_bytes)),
        place_(place_of(pass.context_.rank)) {
    if (!std::ranges::binary_search(ranks_, pass.context_.rank)) fail_unexpected_message();
    neighbours_before_ = static_cast<std::size_t>(std::ranges::count_if(
        std::span(ranks_).first(static_cast<std::size_t>(place_)),
        [&](Rank rank) { return pass.context_.roster[rank].host == pass.context_.self.host; }));
  }

  [[nodiscard]] bool has_work() const { return !packed_.empty(); }

  // `kept` has no collective unless that is to be used again.
  void run(KeptCollective kept, IoWatchdog& watchdog) {
    const WaitLimits wait{silence_, watchdog, [&] { signals_->check(); }};
    std::optional<Error> failure;
    try {
      const Meter::During waiting(lacking_.empty() ? Meter::Phase::idle : Meter::Phase::parent);
      if (!kept.collective) join(kept, wait);
      post_([&pass = pass_, gpu = kept.gpu] { pass.gpu_ = gpu; });
      kept.collective->run(rounds(), nccl_slots(store_->options), hand(&Driver::load),
                           hand(&Driver::unload), wait);
    } catch (const std::exception&) {
      failure = current_error();
    }
    post_([&pass = pass_, failure,
           kept = std::make_shared<KeptCollective>(failure ? KeptCollective{} : std::move(kept))] {
      pass.context_.kept_collective = std::move(*kept);
      pass.on_driver_ended(failure);
    });
    // After a failure, returning aborts the communicator, which makes the others fail too. The
    // coordinator must have the cause before it hears of those effects.
    for (Stopwatch stopwatch; failure && !signals_->stopped && stopwatch.lap() < kTimeToBeHeard;)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  static constexpr Seconds kTimeToBeHeard{1};

  using Work = JobRunner::Then (Driver::*)(const PackedRound&, std::span<char>,
                                           const WaitLimits&) const;

  [[nodiscard]] int place_of(Rank rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }

  void join(KeptCollective& kept, const WaitLimits& wait) const {
    kept.gpu =
        store_->options.gpu.value_or(static_cast<int>(neighbours_before_ % list_gpus().size()));
    kept.ranks = to_runs(ranks_);
    kept.collective = std::make_shared<Collective>(kept.gpu);
    if (place_ == 0)
      post_([&pass = pass_, id = kept.collective->new_id()] { pass.send_(msg::Rendezvous{id}); });
    for (Stopwatch stopwatch; !signals_->has_id;) {
      wait.sleep_until(Clock::now() + std::chrono::milliseconds(1));
      if (stopwatch.lap() > silence_) {
        fail(ErrorCode::transport, fmt::format("rank {} did not start NCCL", ranks_.front()),
             "check nvidia-smi on its host");
      }
    }
    kept.id = signals_->id;
    kept.collective->join(kept.id, place_, static_cast<int>(ranks_.size()), wait);
  }

  [[nodiscard]] std::vector<Collective::Round> rounds() const {
    std::vector<Collective::Round> all(packed_.size());
    std::ranges::transform(packed_, all.begin(), [&](const PackedRound& round) {
      return Collective::Round{place_of(round.owner), round.bytes(),
                               std::ranges::any_of(round.chunks, [&](ChunkId chunk) {
                                 return lacking_.contains(chunk);
                               })};
    });
    return all;
  }

  // The work goes by way of the loop, so that the transfer waits for it and watches its disk.
  Collective::Hand hand(Work work) {
    return [self = shared_from_this(), work](std::size_t round, std::span<char> memory,
                                             const std::function<void()>& done) {
      self->post_([=] {
        self->pass_.jobs_.run_stream(
            [=](IoWatchdog& watchdog) {
              const WaitLimits wait = WaitLimits::until_stopped(self->silence_, watchdog);
              self->post_(((*self).*work)(self->packed_[round], memory, wait));
              done();
            },
            self->pass_.jobs_.error_handler());
      });
    };
  }

  JobRunner::Then load(const PackedRound& round, std::span<char> memory,
                       const WaitLimits& wait) const {
    wait.sleep_until(store_->sending.book(round.payload_bytes, Clock::now()));
    const auto using_disk = wait.watchdog.use_disk();
    Cursor cursor;
    for (std::size_t i = 0, at = 0; i < round.chunks.size(); at += length_of(round.chunks[i++])) {
      wait.watchdog.step();
      // A round's size is fixed beforehand, so compressing would save nothing.
      round.write_label(memory, i,
                        store_->load(round.chunks[i], Coding::none, memory.subspan(at), cursor));
    }
    store_->sent += ByteCount::uncompressed(round.payload_bytes);
    transports_->stats.nccl += round.payload_bytes;
    return [&pass = pass_] { pass.chunks_.on_digests_recorded(); };
  }

  JobRunner::Then unload(const PackedRound& round, std::span<char> memory,
                         const WaitLimits& wait) const {
    wait.sleep_until(store_->receiving.book(round.payload_bytes, Clock::now()));
    const auto using_disk = wait.watchdog.use_disk();
    Cursor cursor;
    Delivery delivery;
    for (std::size_t i = 0, at = 0; i < round.chunks.size(); at += length_of(round.chunks[i++])) {
      const std::size_t length = length_of(round.chunks[i]);
      if (!lacking_.contains(round.chunks[i])) continue;
      wait.watchdog.step();
      store_->received += ByteCount::uncompressed(length);
      transports_->stats.nccl += length;
      // A damaged one is left for the ChunkScheduler.
      const auto header = round.read_label(memory, i);
      if (header && header->length <= length &&
          !store_->accept({*header, memory.subspan(at, header->length)}, cursor, delivery))
        ++store_->chunks_damaged;
    }
    return [&pass = pass_, delivery] { pass.chunks_.on_delivery(delivery); };
  }

  [[nodiscard]] std::size_t length_of(ChunkId chunk) const {
    return store_->layout.extent(chunk).length;
  }

  NcclTransfer& pass_;
  Poster post_;
  std::shared_ptr<ChunkStore> store_;
  std::shared_ptr<Transports> transports_;
  std::shared_ptr<Signals> signals_;
  Seconds silence_;
  std::vector<Rank> ranks_;
  IndexSet lacking_;
  std::vector<PackedRound> packed_;
  int place_;                          // in the communicator
  std::size_t neighbours_before_ = 0;  // on this host
};

NcclTransfer::NcclTransfer(const LinkContext& context, ChunkScheduler& chunks, Send send,
                           bool writes)
    : context_(context.host),
      jobs_(context.jobs),
      store_(context.store),
      transports_(context.transports),
      chunks_(chunks),
      send_(std::move(send)),
      signals_(std::make_shared<Signals>()),
      lacking_(store_->layout.chunk_count()) {
  writes ? chunks_.withhold(std::bind_front(&NcclTransfer::report_lacking, this))
         : report_lacking({});
}

void NcclTransfer::on_message(const Message& message) {
  std::visit([this](const auto& kind) { this->on(kind); }, message);
}

void NcclTransfer::report_lacking(ChunkList chunks) {
  for (const ChunkId chunk : chunks) lacking_.insert(chunk);
  std::ranges::sort(chunks);
  msg::Lacking lacking{.chunks = to_runs(chunks)};
  lacking.chunks.resize(std::min(lacking.chunks.size(), limits::kRunsPerPass));
  const KeptCollective& kept = context_.kept_collective;
  if (kept.collective && store_->options.gpu.value_or(kept.gpu) == kept.gpu) {
    lacking.kept_id = kept.id;
    lacking.kept_ranks = kept.ranks;
  }
  send_(lacking);
}

void NcclTransfer::on(const msg::Pass& order) {
  if (std::exchange(began_, Clock::now())) fail_unexpected_message();
  const auto driver = std::make_shared<Driver>(*this, order);
  if (!driver->has_work() || signals_->stopped) {
    on_driver_ended(std::nullopt);
    return;
  }
  jobs_.run_stream(
      [driver, reuse = order.reuse,
       kept = std::exchange(context_.kept_collective, {})](IoWatchdog& watchdog) mutable {
        if (!reuse) kept = {};
        driver->run(std::move(kept), watchdog);
      },
      jobs_.error_handler());
}

void NcclTransfer::on(const msg::Rendezvous& rendezvous) {
  if (signals_->has_id) fail_unexpected_message();
  signals_->id = rendezvous.id;
  signals_->has_id = true;
}

void NcclTransfer::on(const msg::PassEnded& over) {
  stop();
  broken_ = true;
  drop_kept();
  if (std::exchange(ended_, true)) return;
  if (over.failure) transports_->stats.note({*over.failure});
  chunks_.release();
}

void NcclTransfer::on_driver_ended(const std::optional<Error>& failure) {
  if (broken_) drop_kept();
  if (signals_->stopped) return;
  if (failure) {
    // The coordinator answers with the first failure that it hears of, which is the likeliest
    // cause.
    send_(msg::PassEnded{on_host(*failure, context_.self.host)});
    return;
  }
  send_(msg::PassEnded{});
  ended_ = true;
  chunks_.release();
}

void NcclTransfer::drop_kept() {
  if (!context_.kept_collective.collective) return;
  jobs_.run_stream([aborted = std::exchange(context_.kept_collective, {})](IoWatchdog&) {}, {});
}

void NcclTransfer::stop() { signals_->stopped = true; }

void NcclTransfer::describe(MemberStatus& status) const {
  status.gpu = gpu_;
  if (ended_ || !began_) return;
  const Seconds elapsed = Clock::now() - *began_;
  status.transport = "nccl";
  status.parents.clear();
  status.rate = static_cast<std::uint64_t>(static_cast<double>(store_->received.total().plain) /
                                           elapsed.count());
  if (status.waits_for != "its disk") status.waits_for = "NCCL";
}

}  // namespace weightcast
