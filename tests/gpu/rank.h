// One NCCL rank, driven so that no call can block: the communicator is non-blocking, and every wait
// is a poll under a deadline.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

namespace weightcast::gpu {

using Seconds = std::chrono::duration<double>;

struct TimedOut : std::runtime_error {
  TimedOut() : std::runtime_error("the deadline passed") {}
};

struct NcclError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Rank {
 public:
  using Visit = std::function<void(std::size_t batch, std::span<char>)>;

  Rank(int rank, std::size_t slots, std::size_t slot_bytes, Seconds patience);

  void join(const ncclUniqueId& id, int size);
  // From host memory to host memory, a slot at a time, with all slots in flight. The root of each
  // batch gets `fill`, and the others get `take` once the bytes are there.
  void broadcast(const std::vector<std::size_t>& lengths,
                 const std::function<int(std::size_t)>& root_of, const Visit& fill,
                 const Visit& take);
  // The yardstick: whole slots from rank 0, between device buffers.
  void bare_loop(std::size_t batches);
  // Returns when the streams have drained too, so that the slots may be freed.
  void abort();

 private:
  struct Slot {
    void* host = nullptr;
    void* device = nullptr;
    cudaStream_t stream = nullptr;
  };

  void await(const std::function<bool()>& done) const;
  void finish_call(ncclResult_t result) const;
  void drain(const Slot& slot) const;
  [[nodiscard]] ncclResult_t state() const;

  int rank_;
  std::size_t slot_bytes_;
  Seconds patience_;
  std::vector<Slot> slots_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace weightcast::gpu
