#pragma once

#include <cstddef>

namespace weightcast {

// How many streams a member opens to one origin. Many origins limit each connection, so the number
// doubles for as long as that pays. It halves when the origin throttles, and creeps back.
class StreamCount {
 public:
  StreamCount() = default;
  StreamCount(std::size_t first, std::size_t most) : allowed_(first), aim_(first), most_(most) {}

  [[nodiscard]] std::size_t allowed() const { return allowed_; }
  // Changes whenever earlier streams' rates cease to say anything.
  [[nodiscard]] int epoch() const { return epoch_; }

  // A stream that began in `epoch` has done its piece at `rate`, while `busy` were running.
  void on_piece(int epoch, double rate, std::size_t busy);
  void on_throttled();

 private:
  void judge(double total_rate);
  void start_epoch();

  std::size_t allowed_ = 1;
  std::size_t aim_ = 1;
  std::size_t most_ = 1;
  double rate_before_doubling_ = 0;  // of all streams; zero unless a doubling is on trial
  std::size_t aim_before_doubling_ = 0;
  int epoch_ = 0;
  std::size_t pieces_ = 0;
  double sum_of_rates_ = 0;
};

}  // namespace weightcast
