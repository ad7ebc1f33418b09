#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <fstream>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "device.h"

namespace weightcast {
namespace gpu_double {

constexpr int kSystemError = 2;
constexpr int kRemoteError = 6;

// In a file that all ranks have mapped.
struct Board {
  struct Seat {
    std::atomic<int> pid;
    std::atomic<bool> aborted;
    std::atomic<std::uint64_t> barriers;
    std::size_t count;
    int root;
    int size;
  };
  std::array<Seat, 64> seats;
  std::array<char, 1 << 20> bytes;
};

namespace {

// A frozen process counts as alive, as it does for the real NCCL.
bool is_dead(int pid) {
  std::string text;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), text);
  return text.empty() || text[text.rfind(')') + 2] == 'Z';
}

void nap() { std::this_thread::sleep_for(std::chrono::microseconds(200)); }

}  // namespace
}  // namespace gpu_double

// Never freed, so that a call after the abort can be caught.
struct OpaqueCommunicator {
  using Board = gpu_double::Board;

  [[nodiscard]] std::span<Board::Seat> seats() const {
    return std::span(board->seats).first(static_cast<std::size_t>(size));
  }
  [[nodiscard]] Board::Seat& own() const { return seats()[static_cast<std::size_t>(rank)]; }

  // After an error, work stays on the GPU until the abort.
  bool fail(int result) {
    if (result != 0) error = result;
    while (!aborted) gpu_double::nap();
    return false;
  }

  bool barrier() {
    const std::uint64_t number = ++own().barriers;
    for (const Board::Seat& position : seats()) {
      while (position.barriers < number) {
        if (aborted) return false;
        const bool gone =
            position.aborted || (position.pid != 0 && gpu_double::is_dead(position.pid));
        if (gone && position.barriers < number) return fail(gpu_double::kRemoteError);
        gpu_double::nap();
      }
    }
    return true;
  }

  bool agree(std::size_t count, int root) {
    own().count = count;
    own().root = root;
    own().size = size;
    if (!barrier()) return false;
    for (const Board::Seat& position : seats()) {
      gpu_double::forbid(position.count != count || position.root != root || position.size != size,
                         "the ranks made different calls");
    }
    return barrier();
  }

  void broadcast(long number, std::span<char> bytes, int root) {
    using gpu_double::setting;
    // Calls run in the order in which they were made, whatever their streams.
    while (finished + 1 < number && !aborted) gpu_double::nap();
    if (number == setting("GPU_DOUBLE_FAIL")) fail(gpu_double::kSystemError);
    if (number == setting("GPU_DOUBLE_HANG")) fail(0);
    if (aborted || !agree(bytes.size(), root)) return;
    for (std::span<char> rest = bytes; !rest.empty();) {
      const std::span<char> piece = rest.first(std::min(rest.size(), board->bytes.size()));
      if (root == rank) std::ranges::copy(piece, board->bytes.begin());
      if (!barrier()) return;
      if (root != rank) std::copy_n(board->bytes.begin(), piece.size(), piece.begin());
      if (!barrier()) return;
      rest = rest.subspan(piece.size());
    }
    if (root != rank && ++received == setting("GPU_DOUBLE_DAMAGE")) ++bytes.front();
    ++finished;
  }

  Board* board = nullptr;
  pid_t maker = ::gettid();
  int rank = 0;
  int size = 0;
  long called = 0;
  long received = 0;
  std::atomic<long> finished = 0;
  std::atomic<int> error = 0;
  std::atomic<bool> working = true;      // on a call that has returned
  std::atomic<bool> unconfirmed = true;  // and the caller has not seen that end
  std::atomic<bool> aborted = false;
};

namespace gpu_double {
namespace {

[[gnu::constructor]] void say_loaded() { log("loaded"); }

// Up to 2.26, the real one keeps pointers into the thread-local storage of its last caller.
void check_caller(const OpaqueCommunicator& communicator) {
  forbid(communicator.aborted, "a communicator was used after its abort");
  if (communicator.maker == ::gettid()) return;
  const std::string maker = "/proc/self/task/" + std::to_string(communicator.maker);
  forbid(::access(maker.c_str(), F_OK) != 0, "the thread that made a communicator has exited");
  forbid(true, "a communicator was used by a thread that did not make it");
}

std::vector<std::unique_ptr<OpaqueCommunicator>>& communicators() {
  static auto* const kAll = new std::vector<std::unique_ptr<OpaqueCommunicator>>;
  return *kAll;
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) {
  *version = static_cast<int>(setting("GPU_DOUBLE_VERSION", 22809));
  return 0;
}

const char* ncclGetErrorString(int result) {
  return result == kRemoteError ? "remote process exited" : "unhandled system error";
}

const char* ncclGetLastError(NcclApi::Communicator /*communicator*/) { return ""; }

int ncclGetUniqueId(NcclApi::UniqueId* id) {
  *id = {};
  ("board-" + std::to_string(std::random_device{}())).copy(id->bytes.data(), id->bytes.size());
  return 0;
}

int ncclCommInitRankConfig(NcclApi::Communicator* out, int size, NcclApi::UniqueId id, int rank,
                           NcclApi::Config* config) {
  forbid(config->magic != 0xcafebeef || config->blocking != 0,
         "a communicator was made that blocks");
  log("join " + std::to_string(rank) + " of " + std::to_string(size) + " on GPU " +
      std::to_string(current_gpu()));
  const int file =
      ::open((folder() + "/" + id.bytes.data()).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0 || ::ftruncate(file, sizeof(Board)) != 0) return kSystemError;
  OpaqueCommunicator& made = *communicators().emplace_back(std::make_unique<OpaqueCommunicator>());
  made.board = static_cast<Board*>(
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  ::close(file);
  made.rank = rank;
  made.size = size;
  forbid(made.own().pid.exchange(::getpid()) != 0, "two processes joined as one rank");
  std::thread([&made] {
    dawdle();
    if (setting("GPU_DOUBLE_FAIL") < 0) made.fail(kSystemError);
    if (!made.aborted && made.agree(0, 0)) made.working = false;
  }).detach();
  *out = &made;
  return NcclApi::kInProgress;
}

int ncclCommGetAsyncError(NcclApi::Communicator communicator, int* state) {
  check_caller(*communicator);
  *state = communicator->error;
  if (*state == 0 && communicator->working) *state = NcclApi::kInProgress;
  if (*state == 0) communicator->unconfirmed = false;
  return 0;
}

int ncclCommAbort(NcclApi::Communicator communicator) {
  check_caller(*communicator);
  log("abort");
  while (setting("GPU_DOUBLE_WEDGE") != 0) ::pause();
  communicator->aborted = communicator->own().aborted = true;
  while (communicator->working && communicator->called > 0) nap();
  return 0;
}

int ncclBroadcast(const void* from, void* to, std::size_t count, int type, int root,
                  NcclApi::Communicator communicator, CudaApi::Stream stream) {
  check_caller(*communicator);
  current_gpu();
  forbid(communicator->unconfirmed.exchange(true), "a call was made while another was in progress");
  forbid(from != to || type != NcclApi::kUint8, "the double knows only bytes that stay in place");
  log("broadcast " + std::to_string(root) + " " + std::to_string(count));
  communicator->working = true;
  reserve(stream, true);
  std::thread([=, number = ++communicator->called] {
    dawdle();
    enqueue(stream, std::bit_cast<CudaApi::Address>(to), count,
            [=](std::span<char> bytes) { communicator->broadcast(number, bytes, root); });
    reserve(stream, false);
    communicator->working = false;
  }).detach();
  return NcclApi::kInProgress;
}
}

}  // namespace gpu_double
}  // namespace weightcast
