#include "files/destination.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr std::chrono::milliseconds kPollInterval{100};

bool exists(const std::string& path) {
  struct stat raw{};
  if (::lstat(path.c_str(), &raw) == 0) return true;
  if (errno != ENOENT)
    fail_system(ErrorCode::destination, errno, "use it as the destination", path);
  return false;
}

std::shared_ptr<const Directory> open_shared(std::string_view path) {
  return std::make_shared<const Directory>(
      Directory::open(std::string(path), ErrorCode::destination));
}

// For a name that another job may remove at any moment.
std::optional<Status> status_unless_gone(const Directory& folder, const std::string& name) try {
  return folder.status(name, Links::stop);
} catch (const FileGone&) {
  return std::nullopt;
}

}  // namespace

Destination::Destination(const std::string& path)
    : path_(canonical_path(path, ErrorCode::destination)) {
  if (exists(path_)) {
    directory_ = open_shared(path_);
    place_ = directory_->place();
    return;
  }
  for (std::string above(parent_of(path_)); !exists(above); above = std::string(parent_of(above))) {
    missing_parents_.push_back(above);
  }
}

void Destination::refuse_inside(const FileIdentitySet& sources) const {
  std::string_view above = missing_parents_.empty() ? path_ : missing_parents_.back();
  while (above != "/") {
    above = parent_of(above);
    if (sources.contains(open_shared(above)->place())) {
      fail_at(ErrorCode::usage, path_,
              fmt::format("the destination is inside the source, {}", above),
              "choose a destination outside it");
    }
  }
}

std::uint64_t Destination::destination_number_beside() const { return stable_hash(name_of(path_)); }

void Destination::mark(std::uint64_t job, Rank rank) {
  if (directory_) {
    area_ = std::make_unique<StagingArea>(directory_, AreaName::for_this_process(0, job, rank));
    return;
  }
  const std::string_view parent = parent_of(path_);
  std::error_code error;
  std::filesystem::create_directories(parent, error);
  if (error) fail_system(ErrorCode::destination, error.value(), "create the folder", parent);
  area_ = std::make_unique<StagingArea>(
      open_shared(parent), AreaName::for_this_process(destination_number_beside(), job, rank));
}

std::vector<Rank> Destination::look() const {
  const AreaName& ours = area_->name();
  std::set<Rank> ranks;
  for (const std::string& text : area_->anchor().names()) {
    const auto name = AreaName::parse(text);
    if (name && name->job == ours.job && name->destination == ours.destination) {
      ranks.insert(static_cast<Rank>(name->rank));
    }
  }
  return {ranks.begin(), ranks.end()};
}

// Renamed first, so that a frozen owner cannot publish the half that is left.
void Destination::Leftover::remove(IoWatchdog& watchdog) const try {
  const std::string fenced = area.name.with(AreaState::fenced).text();
  if (anchor->try_rename(area.name.text(), *anchor, fenced) == 0)
    anchor->remove_tree(fenced, watchdog);
} catch (const FileGone&) {  // NOLINT(bugprone-empty-catch): another job is removing it too
}

void Destination::search(std::string_view folder, std::optional<std::uint64_t> destination,
                         std::vector<Leftover>& found) const {
  // We may be allowed into a folder without being allowed to list it.
  if (::access(join_path(folder, ".").c_str(), R_OK) != 0) return;
  const bool staged_here = area_ && area_->anchor().status(area_->name().text(), Links::stop);
  const std::int64_t now_ns = staged_here ? area_->now_ns() : wall_time_ns();
  const auto anchor = open_shared(folder);
  for (const auto& area :
       find_neighbours(*anchor, destination, area_ ? area_->name().job : 0, now_ns)) {
    found.push_back({.anchor = anchor, .area = area});
  }
}

std::vector<Destination::Leftover> Destination::leftovers() const {
  std::vector<Leftover> found;
  search(path_, 0, found);
  search(parent_of(path_), destination_number_beside(), found);
  return found;
}

std::string_view Destination::nearest_folder() const {
  if (directory_) return path_;
  return parent_of(missing_parents_.empty() ? path_ : missing_parents_.back());
}

std::vector<Destination::Leftover> Destination::leftovers_nearby(IoWatchdog& watchdog) const {
  std::vector<Leftover> found;
  const std::string_view folder = directory_ ? parent_of(path_) : nearest_folder();
  search(folder, std::nullopt, found);
  const auto parent = open_shared(folder);
  const std::uint64_t device = open_shared(nearest_folder())->place().device;
  if (parent->place().device != device) found.clear();
  for (const std::string& name :
       parent->is_readable(".") ? parent->names() : std::vector<std::string>()) {
    watchdog.step();
    const auto status = status_unless_gone(*parent, name);
    if (!status || !status->is_directory() || status->device != device || is_reserved_name(name))
      continue;
    try {
      search(parent->path(name), std::nullopt, found);
    } catch (const FileGone&) {  // NOLINT(bugprone-empty-catch): it has just been removed
    }
  }
  return found;
}

bool Destination::is_meant_by(const Leftover& leftover) const {
  const std::uint64_t destination = leftover.area.name.destination;
  return leftover.anchor->path() == (destination == 0 ? path_ : parent_of(path_)) &&
         (destination == 0 || destination == destination_number_beside());
}

bool Destination::is_busy() const {
  const auto has_beating_area = [&](std::string_view folder, std::uint64_t destination) {
    if (::access(std::string(folder).c_str(), R_OK) != 0) return false;
    const auto anchor = open_shared(folder);
    return std::ranges::any_of(anchor->names(), [&](const std::string& text) {
      const auto name = AreaName::parse(text);
      if (!name || name->destination != destination || name->job == area_->name().job ||
          name->state != AreaState::owned || !name->process_lives().value_or(true)) {
        return false;
      }
      const auto status = status_unless_gone(*anchor, text);
      return status &&
             std::chrono::abs(std::chrono::nanoseconds(area_->now_ns() - status->mtime_ns)) <
                 kSilentAfter;
    });
  };
  // In this order, because an area beside the destination becomes the destination.
  return has_beating_area(parent_of(path_), destination_number_beside()) ||
         (directory_ ? has_beating_area(path_, 0) : exists(path_));
}

FreeSpace Destination::free_space() const {
  return area_ ? area_->tree().free_space() : open_shared(nearest_folder())->free_space();
}

bool Destination::has_content() const {
  return (directory_ && !std::ranges::all_of(directory_->names(), is_passed_over)) ||
         !leftovers().empty();
}

void Destination::remove_leftovers(IoWatchdog& watchdog) const {
  using Owner = Neighbour::Owner;
  const Clock::time_point deadline = Clock::now() + kSilentAfter;
  std::map<std::string, std::int64_t> first_heartbeat;
  for (bool unsure = true; unsure;) {
    unsure = false;
    for (const Leftover& leftover : leftovers()) {
      const Neighbour& area = leftover.area;
      const std::string name = area.name.text();
      if (area.owner == Owner::alive) continue;
      if (area.owner != Owner::gone && area.name.state != AreaState::fenced) {
        // Our clock may not be the file system's, so only a heartbeat that stands still counts.
        if (first_heartbeat.try_emplace(name, area.heartbeat_ns).first->second !=
            area.heartbeat_ns) {
          continue;
        }
        if (Clock::now() < deadline) {
          unsure = true;
          continue;
        }
      }
      leftover.remove(watchdog);
    }
    if (unsure) {
      watchdog.step();
      std::this_thread::sleep_for(kPollInterval);
    }
  }
}

void Destination::confirm(const std::vector<SentinelFile>& sentinels, Seconds timeout,
                          IoWatchdog& watchdog) const {
  const Clock::time_point deadline = Clock::now() + to_duration(timeout);
  const Directory parent = Directory::open(std::string(parent_of(path_)), ErrorCode::destination);
  for (const SentinelFile& sentinel : sentinels) {
    check_entry({.path = sentinel.path});
    const std::string relative = join_path(name_of(path_), sentinel.path);
    while (true) {
      watchdog.step();
      const auto found = parent.status(relative, Links::follow);
      if (found && found->size == sentinel.size) break;
      if (Clock::now() > deadline) {
        fail_at(ErrorCode::destination, parent.path(relative),
                "the member that shares this folder has finished, but the file is not visible here",
                "check the shared mount, then run again");
      }
      for (auto folder = parent_of(relative); !folder.empty(); folder = parent_of(folder))
        parent.refresh(std::string(folder), Links::follow);
      parent.refresh();
      std::this_thread::sleep_for(kPollInterval);
    }
  }
}

void Destination::remove_empty_parents() const {
  for (const std::string& parent : missing_parents_) ::rmdir(parent.c_str());
}

}  // namespace weightcast
