// A double of CUDA's driver and of NCCL, in one library. It moves real bytes between processes,
// does all queued work late and out of step, and ends the process when a rule of the real ones is
// broken.
//
//   GPU_DOUBLE_FOLDER=DIR  where ranks meet, and where each process writes PID.log
//   GPU_DOUBLE_GPUS=N      1 by default
//   GPU_DOUBLE_VERSION=N   NCCL's
//   GPU_DOUBLE_MEMORY=N    the bytes that a GPU has
//   GPU_DOUBLE_FAIL=N      the Nth broadcast fails; or with -1, joining does
//   GPU_DOUBLE_HANG=N      the Nth broadcast never ends, and with GPU_DOUBLE_WEDGE=1 nor does the
//   abort GPU_DOUBLE_DAMAGE=N    a bit is flipped in the Nth broadcast that this rank receives
#pragma once

#include <functional>
#include <span>
#include <string>

#include "transport/nccl/api.h"

namespace weightcast::gpu_double {

long setting(const char* name, long otherwise = 0);
std::string folder();
void log(const std::string& line);
void forbid(bool broken, const std::string& rule);
void dawdle();

// The GPU of the calling thread's context.
int current_gpu();

// Queues work on device memory, which no other stream may touch until that is done.
void enqueue(CudaApi::Stream stream, CudaApi::Address address, std::size_t size,
             std::function<void(std::span<char>)> work);
// While NCCL has yet to queue a call's work, nothing else may be queued on its stream.
void reserve(CudaApi::Stream stream, bool reserved);

}  // namespace weightcast::gpu_double
