#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/layout.h"
#include "core/parallelism.h"
#include "transport/nccl/collective.h"
#include "transport/nccl/gpu.h"
#include "yardsticks.h"

namespace weightcast::yardsticks {
namespace {

constexpr std::size_t kRuns = 5;

// In memory that the ranks share.
struct Table {
  std::atomic<bool> has_id;
  NcclApi::UniqueId id;
  std::atomic<std::size_t> arrivals;
  std::array<double, kRuns> bare_seconds;
  std::array<double, kRuns> our_seconds;
};

class Rank {
 public:
  Rank(Table& table, int rank, int size) : table_(table), rank_(rank), size_(size) {
    if (rank == 0) {
      collective_.new_id().copy(table.id.bytes.data(), table.id.bytes.size());
      table.has_id = true;
    }
    await([&] { return table.has_id.load(); });
    collective_.join({table.id.bytes.begin(), table.id.bytes.end()}, rank, size, wait_);
    collective_.with_communicator([&](auto) { bare_slot_.allocate(1, round_bytes_); });
  }

  void measure(std::uint64_t bytes) {
    const std::vector<Collective::Round> rounds(bytes / round_bytes_, {.bytes = round_bytes_});
    const Collective::Hand at_once = [](std::size_t, std::span<char>, const auto& done) { done(); };
    const auto ours = [&] { collective_.run(rounds, nccl_slots({}), at_once, at_once, wait_); };
    ours();  // connects, and allocates
    for (std::size_t run = 0; run < kRuns; ++run) {
      time(table_.bare_seconds.at(run), [&] {
        collective_.with_communicator(
            [&](auto communicator) { bare_loop(communicator, rounds.size()); });
      });
      time(table_.our_seconds.at(run), ours);
    }
  }

 private:
  void await(const std::function<bool()>& done) const {
    for (Stopwatch stopwatch; !done(); std::this_thread::yield()) {
      if (stopwatch.lap() > wait_.silence) wait_.fail_silent();
    }
  }

  void barrier() {
    ++table_.arrivals;
    barriers_ += static_cast<std::size_t>(size_);
    await([&] { return table_.arrivals >= barriers_; });
  }

  void time(double& seconds, const std::function<void()>& work) {
    barrier();
    const Clock::time_point began = Clock::now();
    work();
    barrier();
    if (rank_ == 0) seconds = Seconds(Clock::now() - began).count();
  }

  void bare_loop(NcclApi::Communicator communicator, std::size_t rounds) {
    const NcclApi& nccl = NcclApi::get();
    const GpuSlot& slot = bare_slot_.of_round(0);
    auto* const memory = std::bit_cast<void*>(slot.device);
    for (std::size_t round = 0; round < rounds; ++round) {
      nccl.ncclBroadcast(memory, memory, round_bytes_, NcclApi::kUint8, 0, communicator,
                         slot.stream);
      await([&] {
        NcclApi::Result state = NcclApi::kInProgress;
        nccl.ncclCommGetAsyncError(communicator, &state);
        return state == NcclApi::kSuccess;
      });
    }
    await([&] { return !bare_slot_.any_stream_busy(); });
  }

  Table& table_;
  int rank_;
  int size_;
  std::size_t round_bytes_ = choose_round_bytes({}, {});
  std::size_t barriers_ = 0;
  IoWatchdog watchdog_;
  WaitLimits wait_{Seconds(60), watchdog_, [] {}};
  int gpu_ = rank_ % static_cast<int>(list_gpus().size());
  GpuSlots bare_slot_{std::make_shared<GpuContext>(gpu_)};
  Collective collective_{gpu_};
};

// A process that has used CUDA cannot fork, so the parent never does.
[[noreturn]] void be_rank(Table& table, int rank, int size, std::uint64_t bytes) {
  // As hosts of their own, ranks can share a GPU, and use the network where they would use NVLink.
  // NOLINTBEGIN(concurrency-mt-unsafe): there is one thread
  ::setenv("NCCL_HOSTID", fmt::format("rank{}", rank).c_str(), 1);
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  // NOLINTEND(concurrency-mt-unsafe)
  try {
    Rank(table, rank, size).measure(bytes);
  } catch (const Failure& failure) {
    fmt::print(stderr, "rank {}: {}\n", rank, failure.what());
    ::_exit(1);
  }
  ::_exit(0);
}

}  // namespace

bool compare_nccl(int ranks, std::uint64_t bytes) {
  const std::uint64_t round_bytes = choose_round_bytes({}, {});
  bytes = std::max<std::uint64_t>(bytes / round_bytes, 1) * round_bytes;
  auto& table = *static_cast<Table*>(
      ::mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  for (int rank = 0; rank < ranks; ++rank) {
    if (::fork() == 0) be_rank(table, rank, ranks, bytes);
  }
  bool all_ended_well = true;
  for (int status = 0; ::wait(&status) > 0;) all_ended_well = all_ended_well && status == 0;
  if (!all_ended_well) return false;
  std::ranges::sort(table.bare_seconds);
  std::ranges::sort(table.our_seconds);
  fmt::print(R"({{"ranks": {}, "bytes": {}, "runs": {}, "bare_seconds": {}, "our_seconds": {}}})"
             "\n",
             ranks, bytes, kRuns, table.bare_seconds[kRuns / 2], table.our_seconds[kRuns / 2]);
  return true;
}

}  // namespace weightcast::yardsticks
