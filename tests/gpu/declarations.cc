// Compiles only if transport/nccl/api.h agrees with NVIDIA's headers.
#include <cuda.h>
#include <nccl.h>

#include <type_traits>

#include "transport/nccl/api.h"

namespace weightcast {
namespace {

// Their types, as we spell them.
template <class T>
struct Ours : std::type_identity<T> {};
template <class T>
  requires(std::is_enum_v<T> && sizeof(T) == sizeof(int))
struct Ours<T> : std::type_identity<int> {};
template <class T>
struct Ours<T*> : std::type_identity<typename Ours<T>::type*> {};
template <>
struct Ours<CUctx_st> : std::type_identity<OpaqueContext> {};
template <>
struct Ours<CUstream_st> : std::type_identity<OpaqueStream> {};
template <>
struct Ours<ncclComm> : std::type_identity<OpaqueCommunicator> {};
template <>
struct Ours<ncclUniqueId> : std::type_identity<NcclApi::UniqueId> {};
template <>
struct Ours<ncclConfig_t> : std::type_identity<NcclApi::Config> {};
template <class Result, class... Arguments>
struct Ours<Result(Arguments...)>
    : std::type_identity<typename Ours<Result>::type(typename Ours<Arguments>::type...)> {};

#define AGREES(Api, name) \
  static_assert(std::is_same_v<decltype(Api::name), Ours<decltype(&::name)>::type>)

AGREES(CudaApi, cuInit);
AGREES(CudaApi, cuGetErrorString);
AGREES(CudaApi, cuDeviceGetCount);
AGREES(CudaApi, cuDeviceGet);
AGREES(CudaApi, cuDeviceGetName);
AGREES(CudaApi, cuDeviceTotalMem_v2);
AGREES(CudaApi, cuDevicePrimaryCtxRetain);
AGREES(CudaApi, cuDevicePrimaryCtxRelease_v2);
AGREES(CudaApi, cuCtxSetCurrent);
AGREES(CudaApi, cuMemAlloc_v2);
AGREES(CudaApi, cuMemFree_v2);
AGREES(CudaApi, cuMemHostAlloc);
AGREES(CudaApi, cuMemFreeHost);
AGREES(CudaApi, cuStreamCreate);
AGREES(CudaApi, cuStreamQuery);
AGREES(CudaApi, cuStreamDestroy_v2);
AGREES(CudaApi, cuMemcpyHtoDAsync_v2);
AGREES(CudaApi, cuMemcpyDtoHAsync_v2);
static_assert(sizeof(CudaApi) == 18 * sizeof(void*), "a function is not checked above");

AGREES(NcclApi, ncclGetVersion);
AGREES(NcclApi, ncclGetErrorString);
AGREES(NcclApi, ncclGetLastError);
AGREES(NcclApi, ncclGetUniqueId);
AGREES(NcclApi, ncclCommInitRankConfig);
AGREES(NcclApi, ncclCommGetAsyncError);
AGREES(NcclApi, ncclCommAbort);
AGREES(NcclApi, ncclBroadcast);
static_assert(sizeof(NcclApi) == 8 * sizeof(void*), "a function is not checked above");

static_assert(CudaApi::kSuccess == CUDA_SUCCESS);
static_assert(CudaApi::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(CudaApi::kNotReady == CUDA_ERROR_NOT_READY);
static_assert(CudaApi::kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(NcclApi::kSuccess == ncclSuccess);
static_assert(NcclApi::kInProgress == ncclInProgress);
static_assert(NcclApi::kUint8 == ncclUint8);
static_assert(NcclApi::kConfigVersion == NCCL_VERSION(2, 14, 0));
static_assert(NcclApi::kOldestVersion == NCCL_VERSION(2, 19, 0));
static_assert(sizeof(NcclApi::UniqueId) == sizeof(ncclUniqueId));

constexpr ncclConfig_t kTheirConfig = NCCL_CONFIG_INITIALIZER;
static_assert(NcclApi::Config().magic == kTheirConfig.magic);
static_assert(NcclApi::Config().cgaClusterSize == kTheirConfig.cgaClusterSize);
static_assert(offsetof(NcclApi::Config, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(NcclApi::Config, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(NcclApi::Config, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(offsetof(NcclApi::Config, cgaClusterSize) == offsetof(ncclConfig_t, cgaClusterSize));

}  // namespace
}  // namespace weightcast
