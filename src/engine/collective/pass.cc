#include "engine/collective/pass.h"

#include <algorithm>

#include "engine/collective/cargo.h"
#include "engine/parallelism.h"
#include "transport/nccl/collective.h"
#include "transport/nccl/gpu.h"

namespace weightcast {

// From the loop to the threads.
struct Pass::Signals {
  void check() const {
    if (stopped) fail(ErrorCode::cancelled, "NCCL's pass was stopped", "");
  }

  std::atomic<bool> stopped = false;
  std::atomic<bool> has_id = false;
  std::string id;  // written once, before `has_id`
};

// The job that waits for the Collective. It reaches its Pass only through `post_`.
class Pass::Driver : public std::enable_shared_from_this<Driver> {
 public:
  Driver(Pass& pass, const msg::Pass& order)
      : pass_(pass),
        post_(pass.background_.poster()),
        depot_(pass.depot_),
        signals_(pass.signals_),
        silence_(pass.context_.options.peer_timeout),
        ranks_(from_runs(order.ranks, pass.context_.roster.size())),
        lacking_(pass.lacking_),
        packed_(pack_rounds(depot_->layout, from_runs(order.chunks, depot_->layout.chunk_count()),
                            ranks_, order.round_bytes)),
        place_(place_of(pass.context_.rank())) {
    if (!std::ranges::binary_search(ranks_, pass.context_.rank())) fail_unexpected_message();
    neighbours_before_ = static_cast<std::size_t>(std::ranges::count_if(
        std::span(ranks_).first(static_cast<std::size_t>(place_)), [&](Rank rank) {
          return pass.context_.roster[rank].host == pass.context_.membership.host;
        }));
  }

  [[nodiscard]] bool has_work() const { return !packed_.empty(); }

  // `kept` has no collective unless that is to be used again.
  void run(KeptCollective kept, Activity& activity) {
    const Patience patience{silence_, activity, [&] { signals_->check(); }};
    std::optional<Error> failure;
    try {
      const Meter::During waiting(lacking_.empty() ? Meter::Phase::idle : Meter::Phase::parent);
      if (!kept.collective) join(kept, patience);
      post_([&pass = pass_, gpu = kept.gpu] { pass.gpu_ = gpu; });
      kept.collective->run(rounds(), nccl_slots(depot_->options), hand(&Driver::load),
                           hand(&Driver::unload), patience);
    } catch (const std::exception&) {
      failure = current_error();
    }
    post_([&pass = pass_, failure,
           kept = std::make_shared<KeptCollective>(failure ? KeptCollective{} : std::move(kept))] {
      *pass.context_.kept_collective = std::move(*kept);
      pass.on_driver_ended(failure);
    });
    // After a failure, returning aborts the communicator, which makes the others fail too. Rank 0
    // must have the cause before it hears of those effects.
    for (Vigil vigil; failure && !signals_->stopped && vigil.lap() < kTimeToBeHeard;)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  static constexpr Seconds kTimeToBeHeard{1};

  using Work = Background::Then (Driver::*)(const PackedRound&, std::span<char>,
                                            const Patience&) const;

  [[nodiscard]] int place_of(Rank rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }

  void join(KeptCollective& kept, const Patience& patience) const {
    kept.gpu =
        depot_->options.gpu.value_or(static_cast<int>(neighbours_before_ % list_gpus().size()));
    kept.ranks = to_runs(ranks_);
    kept.collective = std::make_shared<Collective>(kept.gpu);
    if (place_ == 0)
      post_([&pass = pass_, id = kept.collective->new_id()] { pass.send_(msg::Rendezvous{id}); });
    for (Vigil vigil; !signals_->has_id;) {
      patience.sleep_until(Clock::now() + std::chrono::milliseconds(1));
      if (vigil.lap() > silence_) {
        fail(ErrorCode::transport, fmt::format("rank {} did not start NCCL", ranks_.front()),
             "check nvidia-smi on its host");
      }
    }
    kept.id = signals_->id;
    kept.collective->join(kept.id, place_, static_cast<int>(ranks_.size()), patience);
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
        self->pass_.background_.run_stream(
            [=](Activity& activity) {
              const Patience patience = Patience::until_stopped(self->silence_, activity);
              self->post_(((*self).*work)(self->packed_[round], memory, patience));
              done();
            },
            self->pass_.background_.error_handler());
      });
    };
  }

  Background::Then load(const PackedRound& round, std::span<char> memory,
                        const Patience& patience) const {
    load_round(*depot_, round, memory, patience);
    return [&pass = pass_] { pass.exchange_.on_digests_recorded(); };
  }

  Background::Then unload(const PackedRound& round, std::span<char> memory,
                          const Patience& patience) const {
    return [&pass = pass_, stored = unload_round(*depot_, round, memory, lacking_, patience)] {
      pass.exchange_.on_fetched(stored, {});
    };
  }

  Pass& pass_;
  Poster post_;
  std::shared_ptr<Depot> depot_;
  std::shared_ptr<Signals> signals_;
  Seconds silence_;
  std::vector<Rank> ranks_;
  IndexSet lacking_;
  std::vector<PackedRound> packed_;
  int place_;                          // in the communicator
  std::size_t neighbours_before_ = 0;  // on this host
};

Pass::Pass(const Context& context, Background& background, std::shared_ptr<Depot> depot,
           Exchange& exchange, std::function<void(const Message&)> send)
    : context_(context),
      background_(background),
      depot_(std::move(depot)),
      exchange_(exchange),
      send_(std::move(send)),
      signals_(std::make_shared<Signals>()),
      lacking_(depot_->layout.chunk_count()) {}

void Pass::begin(bool writes) {
  if (writes) {
    exchange_.withhold([this](const ChunkList& chunks) { on_lacking(chunks); });
  } else {
    on_lacking({});
  }
}

void Pass::on_lacking(ChunkList chunks) {
  for (const ChunkId chunk : chunks) lacking_.insert(chunk);
  std::ranges::sort(chunks);
  msg::Lacking lacking{.chunks = to_runs(chunks)};
  lacking.chunks.resize(std::min(lacking.chunks.size(), limits::kRunsPerPass));
  const KeptCollective& kept = *context_.kept_collective;
  if (kept.collective && depot_->options.gpu.value_or(kept.gpu) == kept.gpu) {
    lacking.kept_id = kept.id;
    lacking.kept_ranks = kept.ranks;
  }
  send_(lacking);
}

void Pass::on(const msg::Pass& order) {
  if (std::exchange(began_, Clock::now())) fail_unexpected_message();
  const auto driver = std::make_shared<Driver>(*this, order);
  if (!driver->has_work() || signals_->stopped) {
    on_driver_ended(std::nullopt);
    return;
  }
  background_.run_stream(
      [driver, reuse = order.reuse,
       kept = std::exchange(*context_.kept_collective, {})](Activity& activity) mutable {
        if (!reuse) kept = {};
        driver->run(std::move(kept), activity);
      },
      background_.error_handler());
}

void Pass::on(const msg::Rendezvous& rendezvous) {
  if (signals_->has_id) fail_unexpected_message();
  signals_->id = rendezvous.id;
  signals_->has_id = true;
}

void Pass::on(const msg::PassOver& over) {
  stop();
  broken_ = true;
  drop_kept();
  if (std::exchange(ended_, true)) return;
  if (over.failure) depot_->transports->ledger.note({*over.failure});
  exchange_.release();
}

void Pass::on_driver_ended(const std::optional<Error>& failure) {
  if (broken_) drop_kept();
  if (signals_->stopped) return;
  if (failure) {
    // Rank 0 answers with the first failure that it hears of, which is the likeliest cause.
    send_(msg::PassOver{on_host(*failure, context_.membership.host)});
    return;
  }
  send_(msg::PassOver{});
  ended_ = true;
  exchange_.release();
}

void Pass::drop_kept() {
  if (!context_.kept_collective->collective) return;
  background_.run_stream([aborted = std::exchange(*context_.kept_collective, {})](Activity&) {},
                         {});
}

void Pass::stop() { signals_->stopped = true; }

void Pass::describe(MemberStatus& status) const {
  status.gpu = gpu_;
  if (ended_ || !began_) return;
  const Seconds elapsed = Clock::now() - *began_;
  status.transport = "nccl";
  status.parents.clear();
  status.rate =
      static_cast<std::uint64_t>(static_cast<double>(depot_->bytes_received) / elapsed.count());
  if (status.waits_for != "its disk") status.waits_for = "NCCL";
}

}  // namespace weightcast
