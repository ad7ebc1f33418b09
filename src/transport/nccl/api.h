// The little that we call of CUDA's driver and of NCCL, declared here so that building needs
// neither. tests/gpu/declarations.cc checks it against the real headers.
//
// The driver, unlike the runtime, is on every machine that has a GPU, and has one name in all
// versions.
#pragma once

#include <array>
#include <climits>
#include <cstddef>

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
  // Throws Failure (transport): "cannot ACTION: REASON".
  void require(Result result, const char* action) const;

  Result (*cuInit)(unsigned);
  Result (*cuGetErrorString)(Result, const char**);
  Result (*cuDeviceGetCount)(int*);
  Result (*cuDeviceGet)(Device*, int);
  Result (*cuDeviceGetName)(char*, int, Device);
  Result (*cuDeviceTotalMem_v2)(std::size_t*, Device);
  Result (*cuDevicePrimaryCtxRetain)(Context*, Device);
  Result (*cuDevicePrimaryCtxRelease_v2)(Device);
  Result (*cuCtxSetCurrent)(Context);
  Result (*cuMemAlloc_v2)(Address*, std::size_t);
  Result (*cuMemFree_v2)(Address);
  Result (*cuMemHostAlloc)(void**, std::size_t, unsigned);
  Result (*cuMemFreeHost)(void*);
  Result (*cuStreamCreate)(Stream*, unsigned);
  Result (*cuStreamQuery)(Stream);
  Result (*cuStreamDestroy_v2)(Stream);
  Result (*cuMemcpyHtoDAsync_v2)(Address, const void*, std::size_t, Stream);
  Result (*cuMemcpyDtoHAsync_v2)(void*, Address, std::size_t, Stream);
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
  // Whether get() would find a file, without loading it: a process has one library of a name, and
  // ours would take the place of the one that a later `import torch` needs. Thread-safe.
  static bool is_installed();

  Result (*ncclGetVersion)(int*);
  const char* (*ncclGetErrorString)(Result);
  const char* (*ncclGetLastError)(Communicator);
  Result (*ncclGetUniqueId)(UniqueId*);
  Result (*ncclCommInitRankConfig)(Communicator*, int, UniqueId, int, Config*);
  Result (*ncclCommGetAsyncError)(Communicator, Result*);
  Result (*ncclCommAbort)(Communicator);
  Result (*ncclBroadcast)(const void*, void*, std::size_t, int, int, Communicator, CudaApi::Stream);
};

}  // namespace weightcast
