// libFuzzer's entry. FUZZ_TARGET names the target.
#include <cstddef>

#include "base/system.h"
#include "targets.h"

extern "C" int LLVMFuzzerTestOneInput(const char* input, std::size_t size) {
  static const weightcast::FuzzTarget kTarget =
      weightcast::fuzz_targets().at(weightcast::environment_variable("FUZZ_TARGET").value_or(""));
  kTarget({input, size});
  return 0;
}
