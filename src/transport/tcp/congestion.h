// Fitting TCP to the length of its path.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/clock.h"

namespace weightcast {

// What the kernel has counted for one connection so far. All zero for a socket that is not TCP.
struct PathStats {
  Seconds round_trip{};      // the least that was seen
  Seconds window_limited{};  // with more to send than either end's buffer allowed
  std::uint64_t bytes_acknowledged = 0;
  std::uint64_t bytes_resent = 0;
  std::uint64_t bytes_unsent = 0;  // that wait in the socket now
};
PathStats path_stats(int socket);

// Between nearby hosts BBR's probing costs every hop of a chain a little, so CUBIC is used. On a
// long path CUBIC takes each lost packet for congestion, so BBR is. Either only if the system
// allows it.
void choose_congestion_control(int socket);

// Decides at a link's sender when a long path needs more streams: while their windows are the limit
// or they lose packets, and for as long as each doubling pays.
class WindowWatch {
 public:
  // With one PathStats for each stream.
  bool wants_more_streams(const std::vector<PathStats>& streams, Clock::time_point now);

 private:
  PathStats at_start_;  // of this period, summed
  Clock::time_point started_;
  std::size_t streams_ = 0;
  bool warm_ = false;       // the streams have had a period to reach their rate
  double rate_before_ = 0;  // the last doubling
};

}  // namespace weightcast
