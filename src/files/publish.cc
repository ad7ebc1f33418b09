#include "files/publish.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "files/prune.h"
#include "files/publish_lock.h"
#include "files/space.h"

namespace weightcast {
namespace {

// Readers take some files as the sign that the rest is there, so those go into place later.
enum class Wave : std::uint8_t { content, indexes, markers, pointers };

Wave wave_of(const Entry& entry) {
  constexpr auto kMarkers = std::to_array<std::string_view>(
      {".metadata", ".snapshot_metadata", "_SUCCESS", "_CHECKPOINT_METADATA", "commit_success.txt",
       "metadata.json"});
  const std::string_view name = name_of(entry.path);
  if (name.starts_with("latest") || path_below("refs", entry.path)) return Wave::pointers;
  if (entry.kind == EntryKind::directory) return Wave::content;
  if (std::ranges::count(kMarkers, name) > 0) return Wave::markers;
  return entry.kind == EntryKind::link || name.starts_with('.') || name.starts_with('_') ||
                 name.ends_with(".json")
             ? Wave::indexes
             : Wave::content;
}

class TreePublisher {
 public:
  TreePublisher(const FileSink& sink, std::size_t most_change_bytes, IoWatchdog& watchdog)
      : sink_(sink),
        destination_(sink.destination()),
        manifest_(sink.manifest()),
        policy_(sink.policy()),
        watchdog_(watchdog),
        change_room_(most_change_bytes) {}

  msg::Published run() && {
    for (EntryId id = 0; id < manifest_.size(); ++id) {
      if (manifest_[id].kind == EntryKind::directory) folders_.push_back(id);
      if (!policy_.spared.contains(id) && !sink_.keeps(id)) count_replacement(id);
    }
    if (policy_.dry_run) {
      require_space(destination_, needed_, watchdog_);
      if (destination_.directory() != nullptr) remove_extras(*destination_.directory());
    } else {
      stage_folders();
      if (destination_.directory() != nullptr || !appear_whole()) merge();
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] const Directory& staging() const { return destination_.area().tree(); }

  void note(Change::Kind kind, const std::string& path) {
    if (path.size() >= change_room_) return;
    change_room_ -= path.size() + 1;
    result_.changes.push_back({.kind = kind, .path = path});
  }

  void note_removal(const std::string& path) {
    ++result_.files_removed;
    if (policy_.dry_run) note(Change::Kind::remove, path);
  }

  void count_replacement(EntryId id) {
    const Entry& entry = manifest_[id];
    const Finding& found = sink_.finding(id);
    const bool is_folder = entry.kind == EntryKind::directory;
    if (found.match != Finding::Match::nothing) {
      const Directory& destination = *destination_.directory();
      if (is_one_of(destination, entry.path, found.status, policy_.reached)) {
        fail_at(ErrorCode::destination, destination.path(entry.path),
                "this would be replaced, but it is a part of the source",
                "choose another destination");
      }
      if (is_folder != found.status.is_directory()) {
        may_remove_tree(destination, entry.path, policy_, watchdog_,
                        [&](const std::string& path) { note_removal(path); });
      }
    }
    needed_.bytes += room_for(entry, found, block_bytes_);
    ++needed_.files;
    if (is_folder) return;
    ++result_.files_written;
    if (policy_.dry_run) note(Change::Kind::write, entry.path);
  }

  // Empty folders have had no chunk to create them.
  void stage_folders() const {
    for (const EntryId id : folders_) {
      watchdog_.step();
      if (sink_.keeps(id)) continue;
      staging().make_parents(manifest_[id].path);
      staging().make_directory(manifest_[id].path, 0700);
    }
  }

  // Innermost first, because an outer folder's mode may forbid reaching the rest.
  void finish_folders(const Directory& root) const {
    for (const EntryId id : std::ranges::reverse_view(folders_)) {
      watchdog_.heartbeat();
      if (policy_.leaves_alone(id) || (policy_.umask && sink_.keeps(id))) continue;
      const auto status = root.status(manifest_[id].path, Links::stop);
      if (status && status->is_directory()) align(root, manifest_[id], *status);
    }
  }

  void align(const Directory& root, const Entry& entry, const Status& status) const {
    if (status.attributes() == entry.attributes) return;
    if (status.is_directory()) root.set_folder_mode(entry.path, policy_.mode_of(entry));
    if (status.is_file()) root.set_mode(entry.path, policy_.mode_of(entry));
    root.set_mtime(entry.path, entry.attributes.mtime_ns);
  }

  void sync_folder(const Directory& root, const std::string& path) const {
    if (!policy_.sync) return;
    const auto flushing = watchdog_.flush();
    root.open_to_read(path).sync();
  }

  // False if someone else has created the destination meanwhile.
  [[nodiscard]] bool appear_whole() const {
    finish_folders(staging());
    sink_.flush(watchdog_);
    watchdog_.step();
    StagingArea& area = destination_.area();
    const auto& root = policy_.root;
    // The next run has to be able to stage in it.
    const std::uint32_t mode = root ? (root->mode & 03777U) | S_IRWXU : 0777U & ~process_umask();
    if (area.become(std::string(name_of(destination_.path())), mode,
                    root ? std::optional(root->mtime_ns) : std::nullopt)) {
      sync_folder(area.anchor(), "");
      return true;
    }
    for (const EntryId id : folders_) staging().unlock(manifest_[id].path);
    area.anchor().refresh();
    return false;
  }

  void merge() {
    sink_.flush(watchdog_);
    const auto destination = std::make_shared<const Directory>(
        Directory::open(destination_.path(), ErrorCode::destination));
    const PublishLock lock(destination, destination_.area().name(), policy_.timeout, watchdog_);
    destination_.area().require_still_ours();
    refresh_folders(*destination);
    require_kept_files_unchanged(*destination);

    std::map<Wave, std::vector<EntryId>> waves;
    for (EntryId id = 0; id < manifest_.size(); watchdog_.heartbeat()) {
      const bool moves = needs_moving(*destination, id);
      if (moves) waves[wave_of(manifest_[id])].push_back(id);
      id = moves ? manifest_.subtree_end(id) : id + 1;
    }
    for (const auto& [wave, entries] : waves) {
      for (const EntryId id : entries) move_in(*destination, id);
      // So that the order holds after a power cut too.
      for (const std::string& folder : std::exchange(changed_folders_, {}))
        sync_folder(*destination, folder);
    }
    destination_.area().require_still_ours();
    remove_extras(*destination);
    finish_folders(*destination);
  }

  // Or what a job on another host has put there since the survey would go unnoticed.
  void refresh_folders(const Directory& destination) const {
    if (!destination.networked()) return;
    for (const EntryId id : folders_) {
      watchdog_.step();
      destination.refresh(manifest_[id].path);
    }
  }

  void require_kept_files_unchanged(const Directory& destination) const {
    for (EntryId id = 0; id < manifest_.size(); ++id) {
      watchdog_.step();
      if (manifest_[id].kind == EntryKind::directory || policy_.leaves_alone(id) ||
          !sink_.keeps(id)) {
        continue;
      }
      const auto now = status_at(destination, manifest_[id], policy_);
      if (!now ||
          !(now->same_version(sink_.finding(id).status) || sink_.still_matches(id, watchdog_))) {
        sink_.fail_disturbed(id);
      }
    }
  }

  // What is right already gets only its mode and time.
  [[nodiscard]] bool needs_moving(const Directory& destination, EntryId id) const {
    const Entry& entry = manifest_[id];
    if (policy_.leaves_alone(id)) return false;
    if (entry.kind == EntryKind::directory) {
      const auto present = destination.status(entry.path, Links::stop);
      return !present || !present->is_directory();
    }
    if (!sink_.keeps(id)) return true;
    if (!policy_.umask) align(destination, entry, sink_.finding(id).status);
    return false;
  }

  void move_in(const Directory& destination, EntryId id) {
    watchdog_.heartbeat();
    const Entry& entry = manifest_[id];
    const bool is_folder = entry.kind == EntryKind::directory;
    const auto present = destination.status(entry.path, Links::stop);
    const std::string parent(parent_of(entry.path));
    const auto parent_id = manifest_.find(parent);
    if (changed_folders_.insert(parent).second && parent_id && !policy_.leaves_alone(*parent_id)) {
      destination.unlock(parent);
    }
    if (present && (is_folder || present->is_directory())) {
      exchange(destination, id);
    } else {
      staging().rename(entry.path, destination, entry.path);
    }
  }

  // Puts a file in a folder's place, or the reverse. The old one goes with the staging area.
  void exchange(const Directory& destination, EntryId id) const {
    const std::string& path = manifest_[id].path;
    if (!policy_.delete_extra) sink_.fail_disturbed(id);
    destination.unlock(path);
    const std::string aside = fmt::format("{}replaced-{}", kStagingPrefix, id);
    if (staging().try_rename(path, destination, path, RENAME_EXCHANGE) == 0) {
      // Or it would be served to a slower member, as what was staged there.
      staging().rename(path, staging(), aside);
    } else {
      // Overlayfs cannot rename a folder of a lower layer.
      const int number = destination.try_rename(path, staging(), aside);
      if (number == EXDEV) destination.remove_tree(path, watchdog_);
      if (number != 0 && number != EXDEV) destination.raise(number, "move it away", path);
      staging().rename(path, destination, path);
    }
  }

  void remove_extras(const Directory& destination) {
    if (!policy_.delete_extra) return;
    prune(destination, manifest_, policy_, watchdog_,
          [&](const std::string& path) { note_removal(path); });
  }

  const FileSink& sink_;
  Destination& destination_;
  const Manifest& manifest_;
  const Policy& policy_;
  IoWatchdog& watchdog_;
  std::size_t change_room_;
  std::vector<EntryId> folders_;
  std::set<std::string> changed_folders_;
  std::uint64_t block_bytes_ = destination_.free_space().block_bytes;
  Room needed_;
  msg::Published result_;
};

}  // namespace

msg::Published publish_files(const FileSink& sink, std::size_t most_change_bytes,
                             IoWatchdog& watchdog) {
  return TreePublisher(sink, most_change_bytes, watchdog).run();
}

}  // namespace weightcast
