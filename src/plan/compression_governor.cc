#include "plan/compression_governor.h"

#include <algorithm>

namespace weightcast {

Headroom headroom_of(Seconds spare, Seconds span) {
  // A thread that is held between these counts as saturated, so its link also gets more streams.
  constexpr double kAmple = 0.25;
  constexpr double kLittle = 0.1;
  if (spare >= kAmple * span) return Headroom::ample;
  return spare >= kLittle * span ? Headroom::little : Headroom::none;
}

void CompressionGovernor::observe(Headroom sender, Headroom link, Headroom receiver) {
  constexpr double kRise = 0.05;
  constexpr double kFall = 0.7;
  const Headroom least = std::max(sender, receiver);
  if (least == Headroom::ample) share_ = std::min(share_ + kRise, 1.0);
  if (least == Headroom::none) share_ *= kFall;
  link_is_full_ = link != Headroom::none && receiver != Headroom::none;
}

Coding CompressionGovernor::next_batch(bool came_plain) {
  if (choice_ == Compression::never) return Coding::none;
  if (choice_ == Compression::always) return Coding::compress;
  if (came_plain && !link_is_full_) return Coding::pass_on;
  owed_ += share_;
  if (owed_ < 1) return Coding::pass_on;
  owed_ -= 1;
  return Coding::compress;
}

}  // namespace weightcast
