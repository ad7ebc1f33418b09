#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "base/pinned.h"
#include "transport/nccl/api.h"

namespace weightcast {

// One GPU's context.
class GpuContext : Pinned {
 public:
  // Throws Failure (transport).
  explicit GpuContext(int gpu);
  ~GpuContext() { cuda.cuDevicePrimaryCtxRelease_v2(device_); }

  // Each thread does this before it calls CUDA or NCCL.
  [[nodiscard]] CudaApi::Result enter() const { return cuda.cuCtxSetCurrent(context_); }

  const CudaApi& cuda = CudaApi::get();

 private:
  CudaApi::Device device_ = 0;
  CudaApi::Context context_ = nullptr;
};

// What a round passes through. The copies and the broadcast follow each other on its stream.
struct GpuSlot {
  void* host = nullptr;  // pinned
  CudaApi::Address device = 0;
  CudaApi::Stream stream = nullptr;
  std::atomic<bool> lent = false;  // a worker has `host`
};

// Shared with the workers, so that one that is stuck on a disk never loses its memory.
class GpuSlots : Pinned {
 public:
  explicit GpuSlots(std::shared_ptr<const GpuContext> context) : context_(std::move(context)) {}
  // Leaves what the GPU may still touch allocated for good.
  ~GpuSlots();

  // Once, inside the context. Throws Failure (transport).
  void allocate(std::size_t count, std::size_t bytes);
  [[nodiscard]] std::size_t count() const { return slots_.size(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  GpuSlot& of_round(std::size_t round) { return slots_[round % slots_.size()]; }

  [[nodiscard]] bool any_lent() const;
  // Inside the context.
  [[nodiscard]] bool any_stream_busy() const;

 private:
  std::shared_ptr<const GpuContext> context_;
  std::deque<GpuSlot> slots_;
  std::size_t bytes_ = 0;
};

}  // namespace weightcast
