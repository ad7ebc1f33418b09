#pragma once

#include <cstddef>

namespace weightcast {

// How many chunks a stream asks an origin for at a time. A piece should take long enough to hide
// its request. Towards the end pieces shrink, so that all streams finish together.
class PieceSize {
 public:
  // `weight`, up to 1, is a guess at the origin's speed beside the fastest one's.
  explicit PieceSize(double weight = 1);

  [[nodiscard]] std::size_t next(double seconds_left) const;
  // Of one stream, in chunks a second. 0 until a piece has ended.
  [[nodiscard]] double rate() const { return rate_; }

  // One of `streams` has fetched so many chunks, at `rate`.
  void on_piece(std::size_t chunks, double rate, std::size_t streams);

 private:
  double rate_ = 0;
  std::size_t largest_;
};

}  // namespace weightcast
