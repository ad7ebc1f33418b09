// How fast each link of a plan has been lately, from what its two ends report.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "plan/planner.h"
#include "weightcast/report.h"

namespace weightcast {

inline constexpr Seconds kHeartbeatPeriod{0.1};

// One end of one link, over one heartbeat.
struct Flow {
  Rank peer = 0;
  std::uint64_t bytes = 0;  // as they travelled, which is what shows the speed of a link
  Seconds on_disk{};
  // At the upstream: wanted chunks are waiting to be sent. At the receiver: the link will not open,
  // or delivers damage.
  bool strained = false;
  std::uint64_t saved = 0;  // by compression
  // At the receiver: its call to the upstream has had no answer for a while, and whether the
  // upstream has called it instead.
  bool unanswered = false;
  bool reversed = false;
};

// What a member has done since its last heartbeat.
struct Heartbeat {
  Seconds span{};
  std::vector<Flow> in;
  std::vector<Flow> out;
  bool starving = false;      // it lacks chunks, and has nothing to do but wait for them
  bool assembled = false;     // it has every chunk, though it may not be able to publish yet
  std::uint64_t fetched = 0;  // bytes from outside the group
  std::uint64_t missing = 0;  // bytes
};

struct Edge {
  Rank from = 0;
  Rank to = 0;
  auto operator<=>(const Edge&) const = default;
};

struct Reading {
  Edge edge;
  double rate = 0;   // bytes a second
  double total = 0;  // that the receiver got from all its upstreams and origins
  // The upstream had more to send all along. Only then does a low rate say anything about this
  // link: otherwise everyone below a slow member would look slow.
  bool pressed = false;
  bool broken = false;
  bool reader_busy = false;  // the upstream spent most of the time on its disk
  bool writer_busy = false;  // the receiver did
  double send_rate = 0;  // at which the upstream filled its socket, which may hold seconds' worth
  double disk_rate = 0;  // of the receiver's disk, over the time for which it was in use
  double compressed_rate = 0;  // `rate` in plain bytes, if compression saved any
  Seconds age{};               // of the link, up to the longest window
};

class LinkStats {
 public:
  // Forgets the links that are not in the plan.
  void follow(const Plan& plan);
  void record(Rank rank, const Heartbeat& heartbeat);
  // Over the last so many heartbeats, for the links that are old enough.
  [[nodiscard]] std::vector<Reading> read(std::size_t heartbeats) const;

  static constexpr std::size_t kLongestWindow = 50;

 private:
  struct Sample {
    Seconds span{};
    Flow flow;
  };
  struct History {
    std::deque<Sample> received;  // newest first
    std::deque<Sample> sent;
  };

  std::map<Edge, History> histories_;
  std::multimap<Rank, Edge> edges_at_;
  std::map<Rank, std::deque<Sample>> fetched_;
};

}  // namespace weightcast
