#pragma once

#include <cstdint>

namespace weightcast {

// Whether only the gateways of a pull go to its origin. A chunk that any other member fetches comes
// round the ring into its own rack a second time. But an origin may give each host less than its
// link takes, so a long pull lets all fetch for a moment, and goes on so if that was much faster.
class GatewayTrial {
 public:
  explicit GatewayTrial(std::uint64_t total_bytes) : total_bytes_(total_bytes) {}

  // Every kHeartbeatPeriod, with what the average relay holds.
  void tick(std::uint64_t bytes_held);
  // A gateway cannot fetch what it was given.
  void give_up() { stage_ = Stage::all; }
  [[nodiscard]] bool only_gateways() const {
    return stage_ == Stage::measuring || stage_ == Stage::gateways;
  }

 private:
  enum class Stage : std::uint8_t { measuring, trying, gateways, all };

  std::uint64_t total_bytes_;
  Stage stage_ = Stage::measuring;
  int ticks_ = 0;  // in this stage
  std::uint64_t held_when_settled_ = 0;
  double gain_of_gateways_ = 0;
};

}  // namespace weightcast
