#include "transport/nccl/api.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/fail.h"
#include "base/library.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr const char* kGetNccl = "install NCCL 2.19 or later";
constexpr const char* kNcclFile = "libnccl.so.2";
constexpr const char* kNcclVariable = "WEIGHTCAST_NCCL";

CudaApi load_cuda() {
  const Library library({.title = "NVIDIA's driver",
                         .files = {"libcuda.so.1"},
                         .variable = "WEIGHTCAST_CUDA",
                         .remedy = "install it (in a container, pass the GPUs in)"});
  CudaApi api{};
  library.find(api.cuInit, "cuInit");
  library.find(api.cuGetErrorString, "cuGetErrorString");
  library.find(api.cuDeviceGetCount, "cuDeviceGetCount");
  library.find(api.cuDeviceGet, "cuDeviceGet");
  library.find(api.cuDeviceGetName, "cuDeviceGetName");
  library.find(api.cuDeviceTotalMem_v2, "cuDeviceTotalMem_v2");
  library.find(api.cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRetain");
  library.find(api.cuDevicePrimaryCtxRelease_v2, "cuDevicePrimaryCtxRelease_v2");
  library.find(api.cuCtxSetCurrent, "cuCtxSetCurrent");
  library.find(api.cuMemAlloc_v2, "cuMemAlloc_v2");
  library.find(api.cuMemFree_v2, "cuMemFree_v2");
  library.find(api.cuMemHostAlloc, "cuMemHostAlloc");
  library.find(api.cuMemFreeHost, "cuMemFreeHost");
  library.find(api.cuStreamCreate, "cuStreamCreate");
  library.find(api.cuStreamQuery, "cuStreamQuery");
  library.find(api.cuStreamDestroy_v2, "cuStreamDestroy_v2");
  library.find(api.cuMemcpyHtoDAsync_v2, "cuMemcpyHtoDAsync_v2");
  library.find(api.cuMemcpyDtoHAsync_v2, "cuMemcpyDtoHAsync_v2");
  api.require(api.cuInit(0), "start CUDA");
  return api;
}

NcclApi load_nccl() {
  const Library library(
      {.title = "NCCL", .files = {kNcclFile}, .variable = kNcclVariable, .remedy = kGetNccl});
  NcclApi api{};
  library.find(api.ncclGetVersion, "ncclGetVersion");
  if (int version = 0; api.ncclGetVersion(&version) != 0 || version < NcclApi::kOldestVersion)
    fail(ErrorCode::transport, fmt::format("NCCL is too old: its version code is {}", version),
         kGetNccl);
  library.find(api.ncclGetErrorString, "ncclGetErrorString");
  library.find(api.ncclGetLastError, "ncclGetLastError");
  library.find(api.ncclGetUniqueId, "ncclGetUniqueId");
  library.find(api.ncclCommInitRankConfig, "ncclCommInitRankConfig");
  library.find(api.ncclCommGetAsyncError, "ncclCommGetAsyncError");
  library.find(api.ncclCommAbort, "ncclCommAbort");
  library.find(api.ncclBroadcast, "ncclBroadcast");
  return api;
}

}  // namespace

const CudaApi& CudaApi::get() {
  static const CudaApi kLoaded = load_cuda();
  return kLoaded;
}

void CudaApi::require(Result result, const char* action) const {
  if (result == kSuccess) return;
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  fail(ErrorCode::transport,
       fmt::format("cannot {}: {}", action,
                   reason == nullptr ? fmt::format("CUDA error {}", result) : reason),
       result == kOutOfMemory ? "lower --chunk-size or --buffers, or choose another GPU with --gpu"
                              : "check nvidia-smi and CUDA_VISIBLE_DEVICES on this host");
}

const NcclApi& NcclApi::get() {
  static const NcclApi kLoaded = load_nccl();
  return kLoaded;
}

bool NcclApi::is_installed() {
  const std::string file = environment_variable(kNcclVariable).value_or(kNcclFile);
  // glibc makes its usual search, and reports an error only if that finds nothing.
  void* const loaded = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (loaded == nullptr)
    return ::dlerror() == nullptr;  // NOLINT(concurrency-mt-unsafe): per thread
  ::dlclose(loaded);
  return true;
}

}  // namespace weightcast
