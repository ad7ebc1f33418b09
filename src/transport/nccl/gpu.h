// What this machine has for NCCL. All of it may block for seconds the first time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weightcast {

struct Gpu {
  std::string name;
  std::uint64_t memory_bytes = 0;
};

// These throw Failure (transport).

// By CUDA's numbers. Never empty.
std::vector<Gpu> list_gpus();
// "2.28.9".
std::string nccl_version();
// That NCCL loads, and that there is a GPU; the one `wanted`, if any is.
void require_gpu(std::optional<int> wanted);

// A guess that neither wakes the GPU nor loads NCCL.
bool seems_to_have_nccl();

}  // namespace weightcast
