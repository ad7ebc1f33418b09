#include "files/publish_lock.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/fail.h"
#include "base/system.h"

namespace weightcast {

PublishLock::PublishLock(const std::shared_ptr<const Directory>& destination, AreaName name,
                         Seconds timeout, IoWatchdog& watchdog)
    : watchdog_(watchdog) {
  name.destination = 0;
  const Clock::time_point deadline = Clock::now() + to_duration(timeout);
  while (true) {
    watchdog.step();
    marker_.emplace(destination, name.with(AreaState::turn));
    const auto others = find_neighbours(*destination, 0, name.job, marker_->now_ns());
    const auto rival = std::ranges::find_if(others, [](const Neighbour& other) {
      return other.name.state == AreaState::turn &&
             (other.owner == Neighbour::Owner::alive || other.owner == Neighbour::Owner::unknown);
    });
    if (rival == others.end()) return;
    marker_->discard(watchdog);
    if (Clock::now() > deadline) {
      fail_at(
          ErrorCode::timeout, destination->path(),
          fmt::format("another job (process {}) has been moving files into place here for {:g} s",
                      rival->name.pid, timeout.count()),
          "let it finish or end it, then run again");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5 + (random_number() % 50)));
  }
}

PublishLock::~PublishLock() {
  try {
    if (marker_) marker_->discard(watchdog_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later run removes it
  }
}

std::shared_ptr<Destination> mark_in_turn(const std::string& path, std::uint64_t job, Rank rank,
                                          IoWatchdog& watchdog, const Warn& warn) {
  constexpr int kTriesBeforeTelling = 20;
  for (int tries = 1;; ++tries) {
    watchdog.step();
    auto destination = std::make_shared<Destination>(path);
    destination->mark(job, rank);
    if (!destination->is_busy()) return destination;
    destination->area().discard(watchdog);
    if (tries == kTriesBeforeTelling) warn("waiting for another job that is filling " + path);
    std::this_thread::sleep_for(std::chrono::milliseconds(20 + (random_number() % 200)));
  }
}

}  // namespace weightcast
