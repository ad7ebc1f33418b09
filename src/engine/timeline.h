#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/transfer_state.h"

namespace weightcast {

// One transfer as rank 0 saw it, for --trace. It is made from the heartbeats that come anyway, so
// it costs the members nothing, needs no common clock, and shows a dead member up to its death.
class Timeline final : public TransferObserver {
 public:
  void on_phase(const TransferState& state) override;
  void on_message(const TransferState& state, Rank rank, const Message& message) override;

  // In the Trace Event format, which Perfetto opens. Throws Failure (destination).
  void write(const std::string& path, const Report& report) const;
  // Throws Failure (usage) if that is sure to fail, or would replace one of the transfer's files.
  static void check_path(const Transfer& transfer);

 private:
  static constexpr std::uint32_t kGroup = 0;
  static constexpr std::uint32_t kDoing = 1;
  static constexpr std::uint32_t kWaiting = 2;
  using Track = std::pair<std::uint32_t, std::uint32_t>;  // a process and a thread, to Perfetto

  struct Text {
    Seconds at{};
    std::string text;
  };
  struct Sample {
    Seconds at{};
    msg::Counters counters;
  };

  [[nodiscard]] Seconds now() const { return Clock::now() - began_; }
  // Each lasts until the next on its track.
  void set(Track track, const std::string& text);
  void set_doing(Rank rank, const std::string& doing) { set({rank + 1, kDoing}, doing); }
  void on_heartbeat(Rank rank, const Heartbeat& heartbeat, const msg::Counters& counters);
  void thin_out();

  Clock::time_point began_ = Clock::now();
  Phase phase_ = Phase::begin;
  std::map<Track, std::vector<Text>> slices_;
  std::multimap<Rank, Text> marks_;
  std::map<Rank, std::vector<Sample>> samples_;
  std::size_t recorded_ = 0;  // samples that are kept
  Seconds spacing_{};         // between them, at the least
};

}  // namespace weightcast
