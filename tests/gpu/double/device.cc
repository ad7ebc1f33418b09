#include "device.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

namespace weightcast {

struct OpaqueContext {
  int gpu = 0;
};

struct OpaqueStream {
  std::deque<std::function<void()>> queue;  // the front is running
  bool reserved = false;
  bool destroyed = false;
  std::condition_variable changed;
};

namespace gpu_double {
namespace {

constexpr int kInvalidValue = 1;
constexpr char kPoison = '\x5a';

struct Allocation {
  std::vector<char> bytes;
  CudaApi::Stream user = nullptr;
  int pending = 0;
};

struct Machine {
  std::mutex mutex;
  std::array<OpaqueContext, 16> contexts;
  std::map<CudaApi::Address, Allocation> device;
  std::map<const void*, Allocation> pinned;
  // No process has memory here, so touching it from the host is a crash.
  CudaApi::Address next_address = 0xdead'0000'0000'0000;
  std::size_t allocated = 0;
  std::size_t busy_streams = 0;
  std::size_t most_busy_streams = 0;
};

// Never destroyed, since streams may outlive main().
Machine& machine() {
  static auto* const kMachine = new Machine;
  return *kMachine;
}

thread_local CudaApi::Context current = nullptr;

template <class Key>
Allocation& find(std::map<Key, Allocation>& allocations, Key start, std::size_t size) {
  const auto found = allocations.find(start);
  forbid(found == allocations.end() || size > found->second.bytes.size(),
         "memory was used that is not allocated, or not pinned");
  return found->second;
}

void claim(Allocation& allocation, CudaApi::Stream stream) {
  forbid(allocation.pending > 0 && allocation.user != stream,
         "a buffer was reused early, on another stream");
  allocation.user = stream;
  ++allocation.pending;
}

void work_off(OpaqueStream& stream) {
  std::unique_lock lock(machine().mutex);
  while (true) {
    stream.changed.wait(lock, [&] { return stream.destroyed || !stream.queue.empty(); });
    if (stream.destroyed) return;
    const std::function<void()> work = stream.queue.front();
    lock.unlock();
    dawdle();
    work();
    lock.lock();
    stream.queue.pop_front();
    if (stream.queue.empty()) --machine().busy_streams;
  }
}

// `prepare` runs now, so that `copy` can tell whether the host touched its side meanwhile.
int copy_later(const void* host, CudaApi::Address address, std::size_t size, CudaApi::Stream stream,
               const std::function<void()>& prepare,
               const std::function<void(std::span<char>)>& copy) {
  current_gpu();
  {
    const std::scoped_lock lock(machine().mutex);
    Allocation& pinned = find(machine().pinned, host, size);
    forbid(pinned.pending > 0, "a pinned buffer was reused early");
    claim(pinned, stream);
  }
  prepare();
  enqueue(stream, address, size, [host, copy](std::span<char> device) {
    copy(device);
    const std::scoped_lock lock(machine().mutex);
    --machine().pinned.at(host).pending;
  });
  return 0;
}

template <class Key>
int release(std::map<Key, Allocation>& allocations, Key start) {
  current_gpu();
  const std::scoped_lock lock(machine().mutex);
  forbid(find(allocations, start, 0).pending > 0, "memory was freed while it was in use");
  if constexpr (std::is_integral_v<Key>) machine().allocated -= allocations[start].bytes.size();
  allocations.erase(start);
  return 0;
}

}  // namespace

long setting(const char* name, long otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any by now
  return text == nullptr ? otherwise : std::strtol(text, nullptr, 10);
}

std::string folder() {
  const char* text = std::getenv("GPU_DOUBLE_FOLDER");  // NOLINT(concurrency-mt-unsafe): as above
  if (text == nullptr) std::abort();
  return text;
}

void log(const std::string& line) {
  std::ofstream(folder() + "/" + std::to_string(::getpid()) + ".log", std::ios::app) << line + "\n";
}

void forbid(bool broken, const std::string& rule) {
  if (!broken) return;
  log("violation: " + rule);
  std::ignore = std::fputs((rule + "\n").c_str(), stderr);
  std::abort();
}

void dawdle() {
  static thread_local std::minstd_rand random(std::random_device{}());
  std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
}

int current_gpu() {
  forbid(current == nullptr, "a thread called without a context");
  return current->gpu;
}

void enqueue(CudaApi::Stream stream, CudaApi::Address address, std::size_t size,
             std::function<void(std::span<char>)> work) {
  Machine& all = machine();
  const std::scoped_lock lock(all.mutex);
  forbid(stream->reserved && current != nullptr,
         "work was queued ahead of a call that was in progress");
  Allocation& allocation = find(all.device, address, size);
  claim(allocation, stream);
  if (stream->queue.empty() && ++all.busy_streams > all.most_busy_streams)
    log("overlap " + std::to_string(all.most_busy_streams = all.busy_streams));
  stream->queue.emplace_back([&allocation, size, work = std::move(work)] {
    work(std::span(allocation.bytes).first(size));
    const std::scoped_lock again(machine().mutex);
    --allocation.pending;
  });
  stream->changed.notify_one();
}

void reserve(CudaApi::Stream stream, bool reserved) {
  const std::scoped_lock lock(machine().mutex);
  stream->reserved = reserved;
}

extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuGetErrorString(int result, const char** text) {
  *text = result == CudaApi::kOutOfMemory ? "out of memory" : "invalid value";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = static_cast<int>(setting("GPU_DOUBLE_GPUS", 1));
  return 0;
}

int cuDeviceGet(int* device, int number) {
  *device = number;
  return number < setting("GPU_DOUBLE_GPUS", 1) ? 0 : kInvalidValue;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "Double", static_cast<std::size_t>(size));
  return 0;
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) {
  *bytes = static_cast<std::size_t>(setting("GPU_DOUBLE_MEMORY", 1 << 30));
  return 0;
}

int cuDevicePrimaryCtxRetain(CudaApi::Context* context, int device) {
  const std::scoped_lock lock(machine().mutex);
  *context = &machine().contexts.at(static_cast<std::size_t>(device));
  if ((*context)->gpu != device) (*context)->gpu = device;
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int /*device*/) { return 0; }

int cuCtxSetCurrent(CudaApi::Context context) {
  current = context;
  return 0;
}

int cuMemAlloc_v2(CudaApi::Address* address, std::size_t size) {
  std::size_t capacity = 0;
  cuDeviceTotalMem_v2(&capacity, current_gpu());
  Machine& all = machine();
  const std::scoped_lock lock(all.mutex);
  if (all.allocated + size > capacity) return CudaApi::kOutOfMemory;
  *address = all.next_address += CudaApi::Address{1} << 32;
  all.device[*address].bytes.assign(size, kPoison);
  log("allocated " + std::to_string(all.allocated += size));
  return 0;
}

int cuMemFree_v2(CudaApi::Address address) { return release(machine().device, address); }

int cuMemHostAlloc(void** start, std::size_t size, unsigned /*flags*/) {
  current_gpu();
  std::vector<char> bytes(size, kPoison);
  *start = bytes.data();
  const std::scoped_lock lock(machine().mutex);
  machine().pinned[*start].bytes = std::move(bytes);
  return 0;
}

int cuMemFreeHost(void* start) { return release<const void*>(machine().pinned, start); }

int cuStreamCreate(CudaApi::Stream* stream, unsigned /*flags*/) {
  current_gpu();
  const auto made = std::make_shared<OpaqueStream>();
  std::thread([made] { work_off(*made); }).detach();
  *stream = made.get();
  return 0;
}

int cuStreamQuery(CudaApi::Stream stream) {
  current_gpu();
  const std::scoped_lock lock(machine().mutex);
  return stream->queue.empty() ? 0 : CudaApi::kNotReady;
}

int cuStreamDestroy_v2(CudaApi::Stream stream) {
  const std::scoped_lock lock(machine().mutex);
  forbid(!stream->queue.empty(), "a stream was destroyed with work on it");
  stream->destroyed = true;
  stream->changed.notify_one();
  return 0;
}

int cuMemcpyHtoDAsync_v2(CudaApi::Address address, const void* host, std::size_t size,
                         CudaApi::Stream stream) {
  const std::span from(static_cast<const char*>(host), size);
  const auto before = std::make_shared<std::vector<char>>();
  return copy_later(
      host, address, size, stream, [&] { before->assign(from.begin(), from.end()); },
      [from, before](std::span<char> device) {
        forbid(!std::ranges::equal(from, *before),
               "a buffer was reused early, before its copy to the GPU");
        std::ranges::copy(from, device.begin());
      });
}

int cuMemcpyDtoHAsync_v2(void* host, CudaApi::Address address, std::size_t size,
                         CudaApi::Stream stream) {
  const std::span to(static_cast<char*>(host), size);
  // Whoever reads too early, or is still reading the last round, gets poison.
  return copy_later(
      host, address, size, stream, [&] { std::ranges::fill(to, kPoison); },
      [to](std::span<char> device) {
        forbid(std::ranges::count(to, kPoison) != std::ssize(to),
               "a buffer was reused early, before its copy from the GPU");
        std::ranges::copy(device, to.begin());
      });
}
}

}  // namespace gpu_double
}  // namespace weightcast
