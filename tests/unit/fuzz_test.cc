// The inputs that the fuzzers start from, and those with which they have found a fault.
#include "../fuzz/targets.h"
#include "support.h"

namespace weightcast {
namespace {

TEST(Fuzzing, EveryKeptInputKeepsTheParsersPromises) {
  for (const auto& [name, target] : fuzz_targets()) {
    int inputs = 0;
    for (const auto& item :
         std::filesystem::directory_iterator(WEIGHTCAST_TESTS_FOLDER "/fuzz/inputs/" + name)) {
      EXPECT_NO_THROW(target(content_of(item.path()))) << item.path();
      ++inputs;
    }
    EXPECT_GT(inputs, 0) << name;
  }
}

}  // namespace
}  // namespace weightcast
