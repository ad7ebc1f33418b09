// Decides which batches of one stream are compressed, from where its two threads' time goes.
#pragma once

#include <cstdint>

#include "base/clock.h"
#include "core/batch.h"
#include "weightcast/options.h"

namespace weightcast {

// How much of a thread's time is left over for more work.
enum class Headroom : std::uint8_t { ample, little, none, last = none };

// Of a thread that spent `spare` of `span` asleep, with nothing to do but wait for others.
Headroom headroom_of(Seconds spare, Seconds span);

// Compression trades time on both CPUs for time on the link. So the share of batches that are
// compressed rises while both ends have time to spare, and falls fast when either has none. Where a
// core can compress only part of what the link could carry, it settles at that part.
class CompressionGovernor {
 public:
  static constexpr Seconds kPeriod{0.02};

  explicit CompressionGovernor(Compression choice) : choice_(choice) {}

  // After at least kPeriod. `sender` counts all of the sending thread's waits for others, and
  // `link` only those for the link to take more.
  void observe(Headroom sender, Headroom link, Headroom receiver);

  // `came_plain` if another member has sent us the batch uncompressed. That member has found it to
  // be noise or its CPU to be the limit, so it is worth another look only behind a slower link.
  Coding next_batch(bool came_plain);

 private:
  Compression choice_;
  double share_ = 1;  // most links are slower than the codec, and a short job has no time to learn
  double owed_ = 0;   // batches, so that those which are compressed are spread evenly
  bool link_is_full_ = false;
};

}  // namespace weightcast
