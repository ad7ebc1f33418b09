#include "transport/nccl/collective.h"

#include <algorithm>
#include <bit>

#include "base/strings.h"

namespace weightcast {
namespace {

// Far shorter than the rounds that are queued on the GPU meanwhile.
constexpr std::chrono::microseconds kPollPause{100};
constexpr Seconds kTimeToAbort{2.5};
constexpr const char* kNcclRemedy = "set NCCL_DEBUG=WARN to hear NCCL's own account";

void pause_polling(Stopwatch& stopwatch, const WaitLimits& wait) {
  wait.check();
  std::this_thread::sleep_for(kPollPause);
  if (stopwatch.lap() <= wait.silence) return;
  fail(ErrorCode::transport, fmt::format("NCCL made no progress for {:g} s", wait.silence.count()),
       kNcclRemedy);
}

}  // namespace

Collective::Collective(int gpu) : context_(std::make_shared<GpuContext>(gpu)) {}

Collective::~Collective() {
  thread_.end_with(
      [&nccl = nccl_, communicator = communicator_, context = std::move(context_),
       slots = std::move(slots_)]() mutable {
        std::ignore = context->enter();
        if (communicator != nullptr) nccl.ncclCommAbort(communicator);
        // The copies that were queued behind the aborted broadcasts still run.
        for (Stopwatch stopwatch;
             slots && slots->any_stream_busy() && stopwatch.lap() < kTimeToAbort;)
          std::this_thread::sleep_for(kPollPause);
        slots.reset();
        context.reset();
      },
      kTimeToAbort);
}

void Collective::on_own_thread(const std::function<void()>& work) {
  thread_.call([&] {
    context_->cuda.require(context_->enter(), "use the GPU");
    work();
  });
}

void Collective::with_communicator(const std::function<void(NcclApi::Communicator)>& work) {
  on_own_thread([&] { work(communicator_); });
}

void Collective::require(NcclApi::Result result) const {
  if (result == NcclApi::kSuccess || result == NcclApi::kInProgress) return;
  const char* last = nccl_.ncclGetLastError(communicator_);
  const std::string_view detail = trim(last == nullptr ? "" : last);
  fail(ErrorCode::transport,
       fmt::format("NCCL failed: {}", detail.empty() ? nccl_.ncclGetErrorString(result) : detail),
       kNcclRemedy);
}

bool Collective::is_settled() const {
  NcclApi::Result state = NcclApi::kSuccess;
  require(nccl_.ncclCommGetAsyncError(communicator_, &state));
  require(state);
  return state == NcclApi::kSuccess;
}

// Until then NCCL takes no other call, and its work may not even be on the stream yet.
void Collective::finish_call(NcclApi::Result result, const WaitLimits& wait) const {
  require(result);
  for (Stopwatch stopwatch; !is_settled();) pause_polling(stopwatch, wait);
}

std::string Collective::new_id() {
  NcclApi::UniqueId id{};
  on_own_thread([&] { require(nccl_.ncclGetUniqueId(&id)); });
  return {id.bytes.begin(), id.bytes.end()};
}

void Collective::join(const std::string& id, int rank, int size, const WaitLimits& wait) {
  NcclApi::UniqueId unique{};
  id.copy(unique.bytes.data(), unique.bytes.size());
  NcclApi::Config config;
  rank_ = rank;
  on_own_thread([&] {
    finish_call(nccl_.ncclCommInitRankConfig(&communicator_, size, unique, rank, &config), wait);
  });
}

// Before any broadcast is queued, because allocating and freeing wait for the whole GPU.
void Collective::prepare_slots(std::size_t count, std::size_t bytes) {
  if (slots_ && slots_->count() == count && slots_->bytes() == bytes) return;
  slots_.reset();
  slots_ = std::make_shared<GpuSlots>(context_);
  slots_->allocate(count, bytes);
}

void Collective::enqueue(const Round& round, const GpuSlot& slot, const WaitLimits& wait) const {
  const CudaApi& cuda = context_->cuda;
  if (round.root == rank_) {
    cuda.require(cuda.cuMemcpyHtoDAsync_v2(slot.device, slot.host, round.bytes, slot.stream),
                 "copy to the GPU");
  }
  auto* const in_place = std::bit_cast<void*>(slot.device);
  finish_call(nccl_.ncclBroadcast(in_place, in_place, round.bytes, NcclApi::kUint8, round.root,
                                  communicator_, slot.stream),
              wait);
  if (round.root != rank_ && round.wanted) {
    cuda.require(cuda.cuMemcpyDtoHAsync_v2(slot.host, slot.device, round.bytes, slot.stream),
                 "copy from the GPU");
  }
}

bool Collective::has_landed(const GpuSlot& slot) const {
  const CudaApi::Result result = context_->cuda.cuStreamQuery(slot.stream);
  if (result != CudaApi::kNotReady) context_->cuda.require(result, "run on the GPU");
  // After an error a broadcast may end without its bytes, so this is asked even then.
  return is_settled() && result == CudaApi::kSuccess;
}

void Collective::run(const std::vector<Round>& rounds, std::size_t slots, const Hand& fill,
                     const Hand& take, const WaitLimits& wait) {
  if (!rounds.empty()) on_own_thread([&] { run_rounds(rounds, slots, fill, take, wait); });
}

void Collective::run_rounds(const std::vector<Round>& rounds, std::size_t slots, const Hand& fill,
                            const Hand& take, const WaitLimits& wait) {
  prepare_slots(std::min(slots, rounds.size()), std::ranges::max(rounds, {}, &Round::bytes).bytes);
  const auto lend = [&](const Hand& hand, std::size_t round) {
    GpuSlot& slot = slots_->of_round(round);
    slot.lent = true;
    hand(round, {static_cast<char*>(slot.host), rounds[round].bytes},
         [kept = slots_, &slot] { slot.lent = false; });
  };
  const auto is_ours = [&](std::size_t round) { return !slots_->of_round(round).lent; };

  // landed <= queued <= claimed <= landed + the number of slots
  std::size_t claimed = 0;
  std::size_t queued = 0;
  std::size_t landed = 0;
  for (Stopwatch stopwatch; landed < rounds.size() || slots_->any_lent();) {
    const std::size_t before = queued + landed;
    for (; claimed < std::min(rounds.size(), landed + slots_->count()) && is_ours(claimed);
         ++claimed) {
      if (rounds[claimed].root == rank_) lend(fill, claimed);
    }
    if (queued < claimed && is_ours(queued)) {
      wait.check();
      enqueue(rounds[queued], slots_->of_round(queued), wait);
      ++queued;
    }
    if (landed < queued && has_landed(slots_->of_round(landed))) {
      if (rounds[landed].root != rank_ && rounds[landed].wanted) lend(take, landed);
      ++landed;
    }
    if (queued + landed == before) {
      pause_polling(stopwatch, wait);
    } else {
      stopwatch = {};
    }
  }
}

}  // namespace weightcast
