#include "store/turn.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/fail.h"
#include "base/system.h"

namespace weightcast {

Turn::Turn(const std::shared_ptr<const Directory>& destination, AreaName name, Seconds patience,
           Activity& activity)
    : activity_(activity) {
  name.site = 0;
  const Clock::time_point deadline = Clock::now() + to_duration(patience);
  while (true) {
    activity.step();
    marker_.emplace(destination, name.with(AreaState::turn));
    const auto others = find_neighbours(*destination, 0, name.job, marker_->now_ns());
    const auto rival = std::ranges::find_if(others, [](const Neighbour& other) {
      return other.name.state == AreaState::turn &&
             (other.owner == Neighbour::Owner::alive || other.owner == Neighbour::Owner::unknown);
    });
    if (rival == others.end()) return;
    marker_->discard(activity);
    if (Clock::now() > deadline) {
      fail_at(ErrorCode::timeout, destination->path(),
              fmt::format("another job (process {}) has been publishing here for {:g} s",
                          rival->name.pid, patience.count()),
              "let it finish or end it, then run again");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5 + (random_number() % 50)));
  }
}

Turn::~Turn() {
  try {
    if (marker_) marker_->discard(activity_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later run removes it
  }
}

std::shared_ptr<Site> mark_in_turn(const std::string& path, std::uint64_t job, Rank rank,
                                   Activity& activity, const Warn& warn) {
  constexpr int kTriesBeforeTelling = 20;
  for (int tries = 1;; ++tries) {
    activity.step();
    auto site = std::make_shared<Site>(path);
    site->mark(job, rank);
    if (!site->is_busy()) return site;
    site->area().discard(activity);
    if (tries == kTriesBeforeTelling) warn("waiting for another job that is filling " + path);
    std::this_thread::sleep_for(std::chrono::milliseconds(20 + (random_number() % 200)));
  }
}

}  // namespace weightcast
