#include "files/staging_area.h"

#include <fcntl.h>

#include <condition_variable>
#include <mutex>

#include "base/fail.h"
#include "base/system.h"
#include "base/threads.h"

namespace weightcast {
namespace {

struct flock whole_file(short type) { return {.l_type = type, .l_whence = SEEK_SET}; }

// A restarted container cannot see its old self's pid, but on a local disk it can see that the
// old self's lock is gone. Anywhere else a missing lock proves nothing.
bool lock_is_gone(const Directory& anchor, const AreaName& name, const File& area) {
  struct flock lock = whole_file(F_WRLCK);
  return name.kernel == kernel_identity() && !anchor.networked() &&
         ::fcntl(area.fd(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

Neighbour::Owner owner_of(const Directory& anchor, const AreaName& name, const File& area,
                          Seconds silence) {
  using Owner = Neighbour::Owner;
  if (name.state == AreaState::free) return Owner::gone;
  if (name.state == AreaState::fenced) return Owner::silent;
  if (const auto lives = name.process_lives()) return *lives ? Owner::alive : Owner::gone;
  if (lock_is_gone(anchor, name, area)) return Owner::gone;
  return std::chrono::abs(silence) > kSilentAfter ? Owner::silent : Owner::unknown;
}

// Empty if it is another user's, or if its job removes it meanwhile.
std::optional<Neighbour> examine(const Directory& anchor, const AreaName& name,
                                 std::int64_t now_ns) try {
  const std::string text = name.text();
  const auto listed = anchor.status(text, Links::stop);
  if (!listed || !listed->is_directory() || !listed->ours) return std::nullopt;
  anchor.unlock(text);
  // Opened, because an NFS client would otherwise answer from its cache.
  const File area = anchor.open_to_read(text);
  const std::int64_t heartbeat_ns = area.status().mtime_ns;
  const Seconds silence((static_cast<double>(now_ns) - static_cast<double>(heartbeat_ns)) / 1e9);
  return Neighbour{.name = name,
                   .owner = owner_of(anchor, name, area, silence),
                   .heartbeat_ns = heartbeat_ns,
                   .silence = silence};
} catch (const FileGone&) {
  return std::nullopt;
}

Directory create(const Directory& anchor, const std::string& name) {
  anchor.make_directory(name, 0700);
  auto tree = anchor.subdirectory(name);
  if (!tree) anchor.raise(ENOENT, "open the staging area", name);
  return std::move(*tree);
}

}  // namespace

struct StagingArea::Shared {
  explicit Shared(Directory created) : tree(std::move(created)), locked(tree.open_to_read("")) {
    struct flock lock = whole_file(F_RDLCK);
    ::fcntl(locked.fd(), F_OFD_SETLK, &lock);
  }

  void set_beating(bool value) {
    const std::scoped_lock lock(mutex);
    beating = value;
    changed.notify_all();
  }

  void beat() {
    std::unique_lock lock(mutex);
    while (!changed.wait_for(lock, std::chrono::seconds(1), [&] { return !beating; })) {
      lock.unlock();
      tree.touch();
      lock.lock();
    }
  }

  Directory tree;
  File locked;
  std::mutex mutex;
  std::condition_variable changed;
  bool beating = false;
};

StagingArea::StagingArea(std::shared_ptr<const Directory> anchor, const AreaName& name)
    : anchor_(std::move(anchor)),
      name_(name),
      shared_(std::make_shared<Shared>(create(*anchor_, name.text()))) {
  try {
    start_heartbeat();
  } catch (const Failure&) {
    anchor_->remove(name.text(), true);
    throw;
  }
}

StagingArea::~StagingArea() {
  shared_->set_beating(false);
  if (heartbeat_.joinable()) heartbeat_.detach();
}

const Directory& StagingArea::tree() const { return shared_->tree; }

void StagingArea::start_heartbeat() {
  shared_->set_beating(true);
  heartbeat_ = start_thread([shared = shared_] { shared->beat(); });
}

void StagingArea::stop_heartbeat() {
  shared_->set_beating(false);
  if (heartbeat_.joinable()) heartbeat_.join();
}

std::int64_t StagingArea::now_ns() const {
  tree().touch();
  return tree().status("", Links::stop).value_or(Status{}).mtime_ns;
}

void StagingArea::require_still_ours() const {
  if (anchor_->status(name_.text(), Links::stop)) return;
  fail_at(ErrorCode::destination, tree().path(),
          "the staging area was removed, or another job took this one for dead", "run again");
}

bool StagingArea::become(const std::string& name, std::uint32_t mode,
                         std::optional<std::int64_t> mtime_ns) {
  stop_heartbeat();
  require_still_ours();
  tree().set_folder_mode("", mode);
  if (mtime_ns) tree().set_mtime("", *mtime_ns);
  const int number = anchor_->try_rename(name_.text(), *anchor_, name);
  if (number == 0) return true;
  if (number != ENOTEMPTY && number != EEXIST) anchor_->raise(number, "move it into place", name);
  start_heartbeat();
  return false;
}

void StagingArea::release(IoWatchdog& watchdog) {
  stop_heartbeat();
  watchdog.heartbeat();
  if (anchor_->remove(name_.text(), true)) return;
  // It is no job's now. This process may begin the same job again, take it up, and free another.
  AreaName freed = name_.with(AreaState::free);
  freed.job = random_number();
  std::ignore = anchor_->try_rename(name_.text(), *anchor_, freed.text());
}

void StagingArea::discard(IoWatchdog& watchdog) {
  stop_heartbeat();
  anchor_->remove_tree(name_.text(), watchdog);
}

std::vector<Neighbour> find_neighbours(const Directory& anchor,
                                       std::optional<std::uint64_t> destination, std::uint64_t job,
                                       std::int64_t now_ns) {
  std::vector<Neighbour> neighbours;
  for (const std::string& text : anchor.names()) {
    const auto name = AreaName::parse(text);
    if (!name || name->destination != destination.value_or(name->destination)) continue;
    if (name->job == job && name->process_lives().value_or(true)) continue;
    if (const auto neighbour = examine(anchor, *name, now_ns)) neighbours.push_back(*neighbour);
  }
  return neighbours;
}

}  // namespace weightcast
