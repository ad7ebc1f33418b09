#include "transport/nccl/api.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "base/fail.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr const char* kGetNccl = "install NCCL 2.19 or later";
constexpr const char* kNcclFile = "libnccl.so.2";
constexpr const char* kNcclVariable = "WEIGHTCAST_NCCL";

}  // namespace

Library::Symbol CudaApi::find(const char* name) {
  static const Library& kLibrary =
      *new Library({.title = "NVIDIA's driver",
                    .files = {"libcuda.so.1"},
                    .variable = "WEIGHTCAST_CUDA",
                    .remedy = "install it (in a container, pass the GPUs in)"});
  return kLibrary.find(name);
}

const CudaApi& CudaApi::get() {
  static const CudaApi kLoaded = [] {
    const CudaApi api;
    api.require(api.cuInit(0), "start CUDA");
    return api;
  }();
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

Library::Symbol NcclApi::find(const char* name) {
  static const Library& kLibrary = *new Library(
      {.title = "NCCL", .files = {kNcclFile}, .variable = kNcclVariable, .remedy = kGetNccl});
  return kLibrary.find(name);
}

const NcclApi& NcclApi::get() {
  static const NcclApi kLoaded = [] {
    const decltype(ncclGetVersion) get_version = find("ncclGetVersion");
    if (int version = 0; get_version(&version) != 0 || version < kOldestVersion)
      fail(ErrorCode::transport, fmt::format("NCCL is too old: its version code is {}", version),
           kGetNccl);
    return NcclApi();
  }();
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
