#include "files/prune.h"

#include "base/strings.h"

namespace weightcast {
namespace {

struct Sweep {
  const Directory& destination;
  const Manifest& manifest;
  const Policy& policy;
  IoWatchdog& watchdog;
  const std::function<void(const std::string&)>& removed;
  bool pretend = false;
  std::uint64_t device = destination.place().device;

  // Returns whether the folder is now empty.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which the length of a path bounds
  [[nodiscard]] bool sweep_folder(const std::string& folder) const {
    bool emptied = true;
    for (const std::string& name : destination.names(folder)) {
      if (is_passed_over(name) || !sweep(join_path(folder, name))) emptied = false;
    }
    return emptied;
  }

  // Returns whether `path` is now gone.
  // NOLINTNEXTLINE(misc-no-recursion)
  [[nodiscard]] bool sweep(const std::string& path) const {
    watchdog.heartbeat();
    const auto listed = manifest.find(path);
    if (listed && manifest[*listed].kind != EntryKind::directory) return false;
    const auto status = destination.status(path, Links::stop);
    if (!status) return true;
    const bool is_folder = status->is_directory();
    if (policy.filter.excludes(path, is_folder) || (is_folder && path == kLostAndFound) ||
        (is_folder && status->device != device) ||
        is_one_of(destination, path, *status, policy.sources) ||
        is_one_of(destination, path, *status, policy.reached) ||
        is_one_of(destination, path, *status, policy.undeletable)) {
      return false;
    }
    const bool emptied = !is_folder || sweep_folder(path);
    if (listed || !emptied || !policy.filter.selects(path, is_folder)) return false;
    if (!pretend) {
      destination.unlock(std::string(parent_of(path)));
      if (!destination.remove(path, is_folder)) return false;
    }
    removed(path);
    return true;
  }
};

}  // namespace

void prune(const Directory& destination, const Manifest& manifest, const Policy& policy,
           IoWatchdog& watchdog, const std::function<void(const std::string&)>& removed) {
  std::ignore =
      Sweep{destination, manifest, policy, watchdog, removed, policy.dry_run}.sweep_folder("");
}

bool may_remove_tree(const Directory& destination, const std::string& path, const Policy& policy,
                     IoWatchdog& watchdog, const std::function<void(const std::string&)>& removed) {
  const Manifest nothing;
  return Sweep{destination, nothing, policy, watchdog, removed, true}.sweep(path);
}

bool is_one_of(const Directory& root, const std::string& path, const Status& status,
               const FileIdentitySet& places) {
  return places.contains(status.inode, [&] { return root.place(path, Links::stop); });
}

}  // namespace weightcast
