// A fake clock, and processes and connections on it. All runs on one thread, in an order that
// depends only on the seed.
#pragma once

#include <deque>
#include <queue>
#include <random>

#include "plan/planner.h"
#include "wire/connection.h"

namespace weightcast::sim {

class World;

// One run of a member's program. It is the member's Scheduler.
class Process final : public Scheduler, public std::enable_shared_from_this<Process> {
 public:
  Process(World& in, Rank as) : world(in), rank(as) {}

  [[nodiscard]] Clock::time_point now() const override;
  void post(Task task) override { run_after({}, std::move(task)); }
  std::shared_ptr<void> schedule(Seconds delay, Task task) override;
  void run_blocking(Task job) override;
  void run_after(Seconds delay, Task task);

  void thaw();
  void release_disk();

  World& world;
  const Rank rank;
  bool alive = true;
  bool frozen = false;
  bool disk_stuck = false;  // blocking jobs wait
  Task after_step;

 private:
  std::vector<Task> while_frozen_;
  std::vector<Task> while_stuck_;
};

struct Traffic {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
};

class World {
 public:
  World(std::uint64_t seed, std::size_t hosts) : cuts(hosts), sides(hosts), random_(seed) {}

  [[nodiscard]] Clock::time_point now() const { return now_; }
  void after(Seconds delay, Task task) {
    events_.push({now_ + to_duration(delay), ++sequence_, std::move(task)});
  }
  // False if nothing is left to happen.
  bool step();

  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }
  bool chance(double share) { return between(0, 1) < share; }
  double between(double low, double high) {
    return low + ((high - low) * static_cast<double>(below(1 << 24)) / (1 << 24));
  }
  Seconds latency() { return Seconds(between(1e-4, 2e-3)); }

  [[nodiscard]] bool reaches(Rank from, Rank to) const {
    return from == to || (cuts[from] == 0 && cuts[to] == 0 && sides[from] == sides[to] &&
                          !blocked.contains(from, to));
  }
  // As TCP with the real keep-alives: in order, and held up while the network is cut.
  using Ends = std::pair<std::unique_ptr<Connection>, std::unique_ptr<Connection>>;
  static Ends connect(Process& from, Process& to, Seconds silence_limit, bool is_counted);

  std::vector<int> cuts;   // by host, how many partitions it is behind
  std::vector<int> sides;  // by host. Only those on one side reach each other
  BlockedPairs blocked;
  bool has_later_release = false;  // whose unknown fields and messages come with all others
  Traffic counted;                 // in both directions

 private:
  struct Event {
    Clock::time_point at;
    std::uint64_t sequence = 0;
    mutable Task task;
    bool operator<(const Event& other) const {
      return std::tie(at, sequence) > std::tie(other.at, other.sequence);
    }
  };

  std::mt19937_64 random_;
  Clock::time_point now_ = Clock::time_point() + std::chrono::hours(1);
  std::uint64_t sequence_ = 0;
  std::priority_queue<Event> events_;
};

}  // namespace weightcast::sim
