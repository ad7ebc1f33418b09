// What sending files through NCCL has to rely on, checked against the real library with several
// ranks on one GPU. Prints a line for each check, and exits with 1 if any fails.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <iostream>
#include <numeric>
#include <string>
#include <thread>

#include "rank.h"

namespace weightcast::gpu {
namespace {

constexpr std::size_t kSlots = 4;
constexpr std::size_t kSlotBytes = 16 << 20;
constexpr Seconds kPatience{10};
constexpr unsigned kSecondsUntilHung = 60;

// In memory that all ranks of a check share.
struct Meeting {
  ncclUniqueId id{};
  std::atomic<bool> has_id = false;
  std::atomic<int> finished = 0;
};

struct Check {
  std::string name;
  int size = 0;
  int victim = -1;  // a rank that is not expected to finish
  std::function<void(Rank&, int rank, const std::function<void()>& join)> body;
};

Seconds time_of(const std::function<void()>& action) {
  const auto began = std::chrono::steady_clock::now();
  action();
  return std::chrono::steady_clock::now() - began;
}

char pattern(std::size_t batch, std::size_t offset) {
  return static_cast<char>((offset * 131) + (offset >> 12) + (batch * 7));
}

void fill(std::size_t batch, std::span<char> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); ++offset)
    bytes[offset] = pattern(batch, offset);
}

void verify(std::size_t batch, std::span<char> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); ++offset) {
    if (bytes[offset] != pattern(batch, offset))
      throw std::logic_error("a wrong byte came in batch " + std::to_string(batch));
  }
}

std::vector<std::size_t> odd_lengths() {
  std::vector<std::size_t> lengths{1, kSlotBytes};
  while (lengths.size() < 32) lengths.push_back(1 + (lengths.size() * 7'654'321 % kSlotBytes));
  return lengths;
}

int first_rank(std::size_t /*batch*/) { return 0; }

// Says how the survivor learnt of the fault, and how long it took to get out.
void escape(Rank& self, int rank, const std::function<void()>& doomed) {
  std::string sign;
  const Seconds noticed = time_of([&] {
    try {
      doomed();
    } catch (const NcclError& error) {
      sign = error.what();
    } catch (const TimedOut& error) {
      sign = error.what();
    }
  });
  if (sign.empty()) throw std::logic_error("the calls succeeded without the lost rank");
  const Seconds aborted = time_of([&] { self.abort(); });
  std::cout << "  rank " << rank << ": " << sign << " after " << noticed.count()
            << " s; abort took " << aborted.count() << " s\n";
}

Check losing_a_rank(const std::string& how, int signal_number) {
  return {"the others get out when a rank is " + how, 3, 1,
          [=](Rank& self, int rank, const auto& join) {
            join();
            const auto take = [&](std::size_t batch, std::span<char> bytes) {
              verify(batch, bytes);
              if (rank == 1 && batch == 2) std::ignore = std::raise(signal_number);
            };
            escape(self, rank,
                   [&] { self.broadcast(std::vector(64, kSlotBytes), first_rank, fill, take); });
          }};
}

void compare_with_bare_loop(Rank& self, int rank, const std::function<void()>& join) {
  constexpr std::size_t kBatches = 64;
  const auto nothing = [](std::size_t, std::span<char>) {};
  join();
  self.bare_loop(kSlots);
  for (int run = 0; run < 3; ++run) {
    const Seconds bare = time_of([&] { self.bare_loop(kBatches); });
    const Seconds staged = time_of(
        [&] { self.broadcast(std::vector(kBatches, kSlotBytes), first_rank, nothing, nothing); });
    if (rank == 1)
      std::cout << "  bare loop " << kBatches * kSlotBytes / 1e9 / bare.count()
                << " GB/s; host to host " << bare / staged << " of that\n";
  }
}

std::vector<Check> all_checks() {
  return {
      {"batches of any length arrive whole", 3, -1,
       [](Rank& self, int, const auto& join) {
         join();
         self.broadcast(odd_lengths(), first_rank, fill, verify);
       }},
      {"the root may change with each batch, as in an all-gather", 3, -1,
       [](Rank& self, int, const auto& join) {
         join();
         self.broadcast(
             odd_lengths(), [](std::size_t batch) { return static_cast<int>(batch % 3); }, fill,
             verify);
       }},
      losing_a_rank("killed", SIGKILL),
      losing_a_rank("frozen", SIGSTOP),
      {"the others get out when a rank never joins", 3, 2,
       [](Rank& self, int rank, const auto& join) {
         if (rank != 2) escape(self, rank, join);
       }},
      {"a pipeline of slots runs beside the bare loop", 2, -1, compare_with_bare_loop},
  };
}

[[noreturn]] void run_rank(const Check& check, int rank, Meeting& meeting) {
  ::alarm(kSecondsUntilHung);
  // NCCL refuses two ranks on one GPU unless they seem to be on two hosts. They then use its
  // network.
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the rank has no other thread yet
  ::setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(),
           1);                              // NOLINT(concurrency-mt-unsafe): no thread yet
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);  // NOLINT(concurrency-mt-unsafe)
  int status = 0;
  try {
    Rank self(rank, kSlots, kSlotBytes, kPatience);
    if (rank == 0 && ncclGetUniqueId(&meeting.id) != ncclSuccess)
      throw NcclError("there is no unique id");
    if (rank == 0) meeting.has_id = true;
    while (!meeting.has_id) std::this_thread::yield();
    check.body(self, rank, [&] { self.join(meeting.id, check.size); });
    // A root is done before its bytes have arrived, and by leaving then it would fail the others.
    for (++meeting.finished; check.victim < 0 && meeting.finished < check.size;)
      std::this_thread::yield();
  } catch (const std::exception& error) {
    std::cout << "  rank " << rank << ": " << error.what() << '\n';
    status = 1;
  }
  std::cout.flush();
  ::_exit(status);
}

// CUDA does not survive a fork, so this process never touches it.
bool passes(const Check& check) {
  void* memory =
      ::mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto* meeting = new (memory) Meeting;
  std::cout.flush();
  std::vector<pid_t> ranks;
  for (int rank = 0; rank < check.size; ++rank) {
    ranks.push_back(::fork());
    if (ranks.back() == 0) run_rank(check, rank, *meeting);
    if (ranks.back() < 0) throw std::runtime_error("cannot fork");
  }
  const pid_t victim = check.victim < 0 ? 0 : ranks.at(static_cast<std::size_t>(check.victim));
  bool passed = true;
  for (const pid_t pid : ranks) {
    int status = 0;
    if (pid != victim) passed = ::waitpid(pid, &status, 0) == pid && status == 0 && passed;
  }
  if (victim != 0 && ::kill(victim, SIGKILL) == 0) ::waitpid(victim, nullptr, 0);
  return passed;
}

}  // namespace
}  // namespace weightcast::gpu

// NOLINTNEXTLINE(bugprone-exception-escape): a crash is the right report
int main() {
  int version = 0;
  ncclGetVersion(&version);
  std::cout << "NCCL " << version << '\n';
  int status = 0;
  for (const auto& check : weightcast::gpu::all_checks()) {
    std::cout << check.name << '\n';
    const bool passed = weightcast::gpu::passes(check);
    std::cout << (passed ? "  ok\n" : "  FAILED\n");
    if (!passed) status = 1;
  }
  return status;
}
