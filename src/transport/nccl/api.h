// The little that we call of CUDA's driver and of NCCL, declared here so that building needs
// neither. tests/gpu/declarations.cc checks it against the real headers.
//
// The driver, unlike the runtime, is on every machine that has a GPU, and has one name in all
// versions.
#pragma once

#include <array>
#include <climits>
#include <cstddef>

#include "base/library.h"

namespace weightcast {

struct CudaApi {
  using Result = int;
  using Device = int;
  using Address = unsigned long long;  // in a GPU's memory
  using Context = struct OpaqueContext*;
  using Stream = struct OpaqueStream*;

  static constexpr Result kSuccess = 0;
  static constexpr Result kOutOfMemory = 2;
  static constexpr Result kNotReady = 600;
  static constexpr unsigned kNonBlockingStream = 1;

  // Loads and starts the driver. Throws Failure (transport). Thread-safe.
  static const CudaApi& get();
  static Library::Symbol find(const char* name);
  // Throws Failure (transport): "cannot ACTION: REASON".
  void require(Result result, const char* action) const;

  Result (*cuInit)(unsigned) = find("cuInit");
  Result (*cuGetErrorString)(Result, const char**) = find("cuGetErrorString");
  Result (*cuDeviceGetCount)(int*) = find("cuDeviceGetCount");
  Result (*cuDeviceGet)(Device*, int) = find("cuDeviceGet");
  Result (*cuDeviceGetName)(char*, int, Device) = find("cuDeviceGetName");
  Result (*cuDeviceTotalMem_v2)(std::size_t*, Device) = find("cuDeviceTotalMem_v2");
  Result (*cuDevicePrimaryCtxRetain)(Context*, Device) = find("cuDevicePrimaryCtxRetain");
  Result (*cuDevicePrimaryCtxRelease_v2)(Device) = find("cuDevicePrimaryCtxRelease_v2");
  Result (*cuCtxSetCurrent)(Context) = find("cuCtxSetCurrent");
  Result (*cuMemAlloc_v2)(Address*, std::size_t) = find("cuMemAlloc_v2");
  Result (*cuMemFree_v2)(Address) = find("cuMemFree_v2");
  Result (*cuMemHostAlloc)(void**, std::size_t, unsigned) = find("cuMemHostAlloc");
  Result (*cuMemFreeHost)(void*) = find("cuMemFreeHost");
  Result (*cuStreamCreate)(Stream*, unsigned) = find("cuStreamCreate");
  Result (*cuStreamQuery)(Stream) = find("cuStreamQuery");
  Result (*cuStreamDestroy_v2)(Stream) = find("cuStreamDestroy_v2");
  Result (*cuMemcpyHtoDAsync_v2)(Address, const void*, std::size_t,
                                 Stream) = find("cuMemcpyHtoDAsync_v2");
  Result (*cuMemcpyDtoHAsync_v2)(void*, Address, std::size_t,
                                 Stream) = find("cuMemcpyDtoHAsync_v2");
};

struct NcclApi {
  using Result = int;
  using Communicator = struct OpaqueCommunicator*;

  static constexpr Result kSuccess = 0;
  static constexpr Result kInProgress = 7;
  static constexpr int kUint8 = 1;
  static constexpr int kConfigVersion = 21400;
  // Before this, only the thread that had begun to join could abort that.
  static constexpr int kOldestVersion = 21900;

  struct UniqueId {
    std::array<char, 128> bytes;
  };

  // The first members of ncclConfig_t. NCCL goes by the size and the version, and fills in the
  // rest.
  struct Config {
    std::size_t size = sizeof(Config);
    unsigned magic = 0xcafebeef;
    unsigned version = kConfigVersion;
    int blocking = 0;
    int cgaClusterSize = INT_MIN;  // "not set", where there would otherwise be padding
  };

  // Loads it. Throws Failure (transport). Thread-safe.
  static const NcclApi& get();
  static Library::Symbol find(const char* name);
  // Whether get() would find a file, without loading it: a process has one library of a name, and
  // ours would take the place of the one that a later `import torch` needs. Thread-safe.
  static bool is_installed();

  Result (*ncclGetVersion)(int*) = find("ncclGetVersion");
  const char* (*ncclGetErrorString)(Result) = find("ncclGetErrorString");
  const char* (*ncclGetLastError)(Communicator) = find("ncclGetLastError");
  Result (*ncclGetUniqueId)(UniqueId*) = find("ncclGetUniqueId");
  Result (*ncclCommInitRankConfig)(Communicator*, int, UniqueId, int,
                                   Config*) = find("ncclCommInitRankConfig");
  Result (*ncclCommGetAsyncError)(Communicator, Result*) = find("ncclCommGetAsyncError");
  Result (*ncclCommAbort)(Communicator) = find("ncclCommAbort");
  Result (*ncclBroadcast)(const void*, void*, std::size_t, int, int, Communicator,
                          CudaApi::Stream) = find("ncclBroadcast");
};

}  // namespace weightcast
