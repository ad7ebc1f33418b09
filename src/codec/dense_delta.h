// The changes to numbers of which most have changed, as after fine-tuning. docs/delta-format.md has
// the layout.
//
// The lower bits of each step are noise, and the old exponent says how many. They go as they are.
// What is left is one symbol for each number, with the same few values throughout.
#pragma once

#include <optional>
#include <vector>

#include "codec/numbers.h"
#include "codec/planes.h"

namespace weightcast::codec {

// It is used as a SparseDelta is.
class DenseDelta {
 public:
  explicit DenseDelta(const Kernels& kernels) : kernels_(&kernels), planes_(kernels) {}

  std::optional<std::size_t> encode(NumberType type, std::span<const Byte> before,
                                    std::span<const Byte> after, ByteWriter& out);
  [[nodiscard]] bool apply(NumberType type, ByteReader& in, std::span<Byte> numbers);

 private:
  const Kernels* kernels_;
  PlaneCoder planes_;
  std::vector<Byte> symbols_;
  std::vector<Byte> coded_;
};

}  // namespace weightcast::codec
