// Holds each version of the kernels that this CPU can run against the plain one, and prints its
// name. It needs no library, so that it can also be built for an emulated CPU.
//   weightcast_kernel_check [ROUNDS]
#include <iostream>

#include "codec/planes.h"
#include "samples.h"

namespace weightcast::codec {
namespace {

using Bytes = std::vector<Byte>;

Bytes encoded(PlaneCoder& coder, Element element, unsigned raw_planes, const Bytes& plain) {
  Bytes coded((8 * plain.size()) + 1024);
  ByteWriter out(coded);
  coder.encode(element, raw_planes, plain, out);
  // A copy of exactly that size, so that a sanitizer sees any reading past it.
  return {coded.begin(), coded.end() - std::ssize(out.rest())};
}

// Empty if it is refused.
Bytes decoded(PlaneCoder& coder, Element element, const Bytes& coded, std::size_t size) {
  Bytes plain(size);
  ByteReader in(coded);
  return coder.decode(element, in, plain) ? plain : Bytes();
}

// With the counts of mark_between() after the marks.
std::vector<std::uint64_t> marks_of(const Kernels& kernels, const Bytes& some,
                                    const Bytes& others) {
  const std::size_t words = (some.size() + 63) / 64;
  std::vector<std::uint64_t> marks(2 * words, ~std::uint64_t{0});
  std::vector<std::uint32_t> before(words + 1, 7);
  kernels.mark_differences(some.data(), others.data(), some.size(), marks.data());
  kernels.mark_between(some.data(), some.size(), std::min(some.front(), some.back()),
                       std::max(some.front(), some.back()), &marks[words], before.data());
  marks.insert(marks.end(), before.begin(), before.end());
  return marks;
}

// The symbols and widths of the steps, and then the numbers that they give back.
Bytes steps_of(const Kernels& kernels, const Steps& steps, const Bytes& before,
               const Bytes& after) {
  Bytes all(3 * steps.count);
  Bytes back = before;
  std::vector<std::uint32_t> lower(steps.count);
  kernels.take_steps(steps, before.data(), after.data(), all.data(), &all[steps.count],
                     lower.data());
  kernels.find_widths(steps, before.data(), all.data(), &all[2 * steps.count]);
  kernels.apply_steps(steps, all.data(), lower.data(), back.data());
  all.insert(all.end(), back.begin(), back.end());
  return all;
}

// What is wrong, or null.
const char* check(const Kernels& kernels, unsigned round) {
  // Every short length, and then any.
  constexpr unsigned kEveryCount = 600;
  std::mt19937 random(round);
  const auto element = static_cast<Element>(round % 4);
  const std::size_t size = bytes_of(element);
  const std::size_t most = kLongestPlanes / size;
  std::size_t count = 1 + (round / 4);
  if (count > kEveryCount)
    count = round % 7 == 0 ? most : 1 + (random() % (most >> (random() % 4)));
  const std::string sample = samples::any(count * size, random);
  const Bytes plain(sample.begin(), sample.end());
  const auto raw_planes = static_cast<unsigned>(random() % 2 * random()) % (1U << size);

  Bytes changed = plain;
  for (std::size_t at = random() % 40; at < changed.size(); at += 1 + (random() % 40))
    ++changed[at];
  if (marks_of(kernels, plain, changed) != marks_of(plain_kernels(), plain, changed))
    return "it marks other bytes";
  const auto type = static_cast<NumberType>(size == 2 ? 1 + (random() % 2) : size - 1);
  const Steps steps{type, static_cast<unsigned>(random() % 3), static_cast<Byte>(random()), count};
  if (steps_of(kernels, steps, plain, changed) != steps_of(plain_kernels(), steps, plain, changed))
    return "it takes other steps";

  PlaneCoder tested(kernels);
  PlaneCoder reference(plain_kernels());
  Bytes coded = encoded(tested, element, raw_planes, plain);
  if (coded != encoded(reference, element, raw_planes, plain)) return "it writes other bytes";
  if (decoded(tested, element, coded, plain.size()) != plain) return "it reads back other bytes";
  coded[random() % coded.size()] ^= static_cast<Byte>(1U << (random() % 8));
  if (decoded(tested, element, coded, plain.size()) !=
      decoded(reference, element, coded, plain.size()))
    return "it reads damaged input differently";
  return nullptr;
}

}  // namespace
}  // namespace weightcast::codec

// NOLINTNEXTLINE(bugprone-exception-escape): a crash is the right report
int main(int argc, char** argv) {
  using namespace weightcast::codec;
  const auto rounds = static_cast<unsigned>(argc > 1 ? std::stoul(argv[1]) : 2700);
  for (const Kernels* kernels : supported_kernels()) {
    for (unsigned round = 0; round < rounds; ++round) {
      if (const char* fault = check(*kernels, round)) {
        std::cout << kernels->name << ": FAILED in round " << round << ": " << fault << '\n';
        return 1;
      }
    }
    std::cout << kernels->name << ": ok\n" << std::flush;
  }
}
