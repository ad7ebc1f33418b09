#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/wait_limits.h"
#include "transport/nccl/dedicated_thread.h"
#include "transport/nccl/slots.h"

namespace weightcast {

// A communicator, and a pipeline that broadcasts host memory through it: pinned memory, the GPU,
// NCCL, and back. It knows no file. No call waits for the GPU or for a peer other than by polling,
// under its WaitLimits.
//
// Any thread may call it, one at a time. The work, with the Hands and the WaitLimits's check, is
// done on a thread that the communicator has for life. Up to 2.26, NCCL keeps the state of a call
// that does not block in the caller's thread-local storage, and follows pointers to it in the next
// call and in the abort.
//
// Every call throws Failure (transport), after which the Collective can only be destroyed.
class Collective : Pinned {
 public:
  // All ranks must give the same roots and lengths, in the same order.
  struct Round {
    int root = 0;
    std::size_t bytes = 0;
    bool wanted = true;  // if not, this rank only passes it on
  };

  // Starts work on a round's bytes on another thread, and returns. `done` may be called from any
  // thread, and the bytes stay valid for as long as it exists.
  using Hand = std::function<void(std::size_t round, std::span<char>, std::function<void()> done)>;

  // Also throws Failure (internal), if its thread cannot be started.
  explicit Collective(int gpu);
  // Aborts the communicator, which breaks it for any rank that is still using it. An abort may
  // block, so after a few seconds it is left to go on by itself.
  ~Collective();

  // One rank makes it, and must then live until all have joined.
  std::string new_id();
  void join(const std::string& id, int rank, int size, const WaitLimits& wait);

  // With up to `slots` rounds under way at once. Returns when every `fill` and `take` is done.
  void run(const std::vector<Round>& rounds, std::size_t slots, const Hand& fill, const Hand& take,
           const WaitLimits& wait);

  // Runs `work` on the communicator's thread, inside the GPU's context.
  void with_communicator(const std::function<void(NcclApi::Communicator)>& work);

 private:
  void on_own_thread(const std::function<void()>& work);

  // These run on that thread.
  void run_rounds(const std::vector<Round>& rounds, std::size_t slots, const Hand& fill,
                  const Hand& take, const WaitLimits& wait);
  void prepare_slots(std::size_t count, std::size_t bytes);
  void require(NcclApi::Result result) const;
  // Whether the last call has ended. Throws if anything has gone wrong since.
  [[nodiscard]] bool is_settled() const;
  void finish_call(NcclApi::Result result, const WaitLimits& wait) const;
  void enqueue(const Round& round, const GpuSlot& slot, const WaitLimits& wait) const;
  [[nodiscard]] bool has_landed(const GpuSlot& slot) const;

  const NcclApi& nccl_ = NcclApi::get();
  std::shared_ptr<const GpuContext> context_;
  std::shared_ptr<GpuSlots> slots_;
  NcclApi::Communicator communicator_ = nullptr;
  int rank_ = 0;
  DedicatedThread thread_;
};

}  // namespace weightcast
