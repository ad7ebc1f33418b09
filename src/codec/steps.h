// The arithmetic of a dense delta. These loops have no branches and no tables, so that the compiler
// vectorises them for the instruction set of whichever kernel they are inlined in.
#pragma once

#include <algorithm>

#include "codec/numbers.h"

namespace weightcast::codec {

// In place of the upper part of a step that does not fit a symbol.
inline constexpr std::uint32_t kLongStep = 127;

// What an old number says of its step.
template <class N>
class StepRule {
 public:
  explicit StepRule(const Steps& steps)
      : shift(steps.shift),
        pivot_(steps.pivot),
        most_(N::kMantissa - shift),
        least_(std::min(pivot_ - std::min(pivot_, most_), (1U << N::kExponentBits) - 1) << most_) {}

  // How many of its lower bits are noise. With a wide exponent, 0 is that of zeros, which mostly
  // stay zeros.
  [[nodiscard]] std::uint32_t noise(std::uint32_t old) const {
    const std::uint32_t exponent = N::exponent(old);
    const std::uint32_t bits = std::min(pivot_ - std::min(pivot_, std::max(exponent, 1U)), most_);
    return N::kExponentBits == 8 ? bits & all_if(exponent != 0) : bits;
  }
  // Where a number is smaller than a usual step, its size says nothing of the new one's.
  [[nodiscard]] std::uint32_t start(std::uint32_t old) const {
    return std::max(N::magnitude(old) >> shift, least_ & all_if(N::exponent(old) != 0));
  }
  [[nodiscard]] std::uint32_t width(std::uint32_t upper, std::uint32_t noise) const {
    return noise ^ ((noise ^ (std::uint32_t{8 * N::kBytes} - shift)) & all_if(upper == kLongStep));
  }
  static std::uint32_t all_if(bool condition) { return 0U - (condition ? 1U : 0U); }

  std::uint32_t shift;

 private:
  std::uint32_t pivot_;
  std::uint32_t most_;
  std::uint32_t least_;
};

template <class N>
[[gnu::always_inline]] inline void take_steps_of(const Steps& steps, const Byte* __restrict before,
                                                 const Byte* __restrict after,
                                                 Byte* __restrict symbols, Byte* __restrict widths,
                                                 std::uint32_t* __restrict lower) {
  const StepRule<N> rule(steps);
  for (std::size_t i = 0, count = steps.count; i < count; ++i) {
    const std::uint32_t old = N::load(before, i);
    const std::uint32_t now = N::load(after, i);
    const std::uint32_t difference = (N::magnitude(now) >> rule.shift) - rule.start(old);
    const std::uint32_t step = (difference << 1U) ^ (0U - (difference >> 31U));
    const std::uint32_t upper = std::min(step >> rule.noise(old), kLongStep);
    symbols[i] = static_cast<Byte>(upper | (((old ^ now) & N::kSign) >> (8 * (N::kBytes - 1))));
    widths[i] = static_cast<Byte>(rule.width(upper, rule.noise(old)));
    lower[i] = step - ((upper & rule.all_if(upper != kLongStep)) << rule.noise(old));
  }
}

template <class N>
[[gnu::always_inline]] inline void find_widths_of(const Steps& steps, const Byte* __restrict before,
                                                  const Byte* __restrict symbols,
                                                  Byte* __restrict widths) {
  const StepRule<N> rule(steps);
  for (std::size_t i = 0, count = steps.count; i < count; ++i)
    widths[i] = static_cast<Byte>(rule.width(symbols[i] & 127U, rule.noise(N::load(before, i))));
}

template <class N>
[[gnu::always_inline]] inline void apply_steps_of(const Steps& steps,
                                                  const Byte* __restrict symbols,
                                                  const std::uint32_t* __restrict lower,
                                                  Byte* __restrict numbers) {
  const StepRule<N> rule(steps);
  for (std::size_t i = 0, count = steps.count; i < count; ++i) {
    const std::uint32_t old = N::load(numbers, i);
    const std::uint32_t upper = symbols[i] & 127U;
    const std::uint32_t step =
        lower[i] + ((upper & rule.all_if(upper != kLongStep)) << rule.noise(old));
    const std::uint32_t level = rule.start(old) + ((step >> 1U) ^ (0U - (step & 1U)));
    N::store(N::rebuild(old, level, rule.shift, symbols[i] >> 7U), numbers, i);
  }
}

}  // namespace weightcast::codec
