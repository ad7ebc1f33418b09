#include "transport/nccl/gpu.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/system.h"
#include "transport/nccl/api.h"

namespace weightcast {

std::vector<Gpu> list_gpus() {
  const CudaApi& cuda = CudaApi::get();
  int count = 0;
  cuda.require(cuda.cuDeviceGetCount(&count), "count the GPUs");
  if (count == 0) fail(ErrorCode::transport, "there is no GPU", "check CUDA_VISIBLE_DEVICES");
  std::vector<Gpu> gpus;
  for (int number = 0; number < count; ++number) {
    CudaApi::Device device = 0;
    std::array<char, 256> name{};
    std::size_t bytes = 0;
    cuda.require(cuda.cuDeviceGet(&device, number), "find a GPU");
    cuda.require(cuda.cuDeviceGetName(name.data(), name.size() - 1, device),
                 "ask for a GPU's name");
    cuda.require(cuda.cuDeviceTotalMem_v2(&bytes, device), "ask for a GPU's memory");
    gpus.push_back({name.data(), bytes});
  }
  return gpus;
}

std::string nccl_version() {
  int code = 0;
  NcclApi::get().ncclGetVersion(&code);
  return fmt::format("{}.{}.{}", code / 10'000, code / 100 % 100, code % 100);
}

void require_gpu(std::optional<int> wanted) {
  const auto count = std::ssize(list_gpus());
  if (wanted >= count) {
    fail(ErrorCode::transport, fmt::format("there is no GPU {}", wanted.value_or(0)),
         fmt::format("give --gpu a number below {}", count));
  }
  NcclApi::get();
}

bool seems_to_have_nccl() {
  const bool has_gpu =
      ::access("/dev/nvidiactl", R_OK | W_OK) == 0 || environment_variable("WEIGHTCAST_CUDA");
  return has_gpu && NcclApi::is_installed();
}

}  // namespace weightcast
