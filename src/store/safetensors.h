#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/base.h"

namespace weightcast {

struct TensorRange {
  std::string name;
  std::uint64_t offset = 0;  // in the file
  std::uint64_t length = 0;
};

inline bool is_named_as_safetensors(std::string_view path) {
  return path.ends_with(".safetensors");
}

// The tensors that have bytes, by offset. None if the header, which may be anything, is not a
// valid one of at most 32 MiB. Nothing if the file could not be read.
std::optional<std::vector<TensorRange>> read_tensor_ranges(const ReadableFile& file);

}  // namespace weightcast
