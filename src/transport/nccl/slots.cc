#include "transport/nccl/slots.h"

#include <algorithm>

namespace weightcast {

GpuContext::GpuContext(int gpu) {
  cuda.require(cuda.cuDeviceGet(&device_, gpu), "find the GPU");
  // The primary context is the one that NCCL uses, and PyTorch in the same process.
  cuda.require(cuda.cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU");
}

GpuSlots::~GpuSlots() {
  if (context_->enter() != CudaApi::kSuccess || any_stream_busy()) return;
  const CudaApi& cuda = context_->cuda;
  for (const GpuSlot& slot : slots_) {
    if (slot.stream != nullptr) cuda.cuStreamDestroy_v2(slot.stream);
    if (slot.device != 0) cuda.cuMemFree_v2(slot.device);
    if (slot.host != nullptr) cuda.cuMemFreeHost(slot.host);
  }
}

void GpuSlots::allocate(std::size_t count, std::size_t bytes) {
  const CudaApi& cuda = context_->cuda;
  bytes_ = bytes;
  while (slots_.size() < count) {
    GpuSlot& slot = slots_.emplace_back();
    cuda.require(cuda.cuMemAlloc_v2(&slot.device, bytes), "allocate GPU memory");
    cuda.require(cuda.cuMemHostAlloc(&slot.host, bytes, 0), "allocate pinned memory");
    cuda.require(cuda.cuStreamCreate(&slot.stream, CudaApi::kNonBlockingStream),
                 "create a CUDA stream");
  }
}

bool GpuSlots::any_lent() const {
  return std::ranges::any_of(slots_, [](const GpuSlot& slot) { return slot.lent.load(); });
}

bool GpuSlots::any_stream_busy() const {
  return std::ranges::any_of(slots_, [&](const GpuSlot& slot) {
    return slot.stream != nullptr &&
           context_->cuda.cuStreamQuery(slot.stream) == CudaApi::kNotReady;
  });
}

}  // namespace weightcast
