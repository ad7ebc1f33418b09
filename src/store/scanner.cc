#include "store/scanner.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {
namespace {

Entry entry_for(std::string path, const Status& status) {
  return {.path = std::move(path),
          .kind = status.is_directory() ? EntryKind::directory : EntryKind::file,
          .size = status.is_file() ? status.size : 0,
          .attributes = status.attributes(),
          .hole_bytes = status.is_file() ? status.hole_bytes : 0};
}

class TreeScan {
 public:
  TreeScan(const Directory& root, const Filter& filter, Activity& activity, const Warn& warn,
           const TakeEntry& take)
      : root_(root), filter_(filter), activity_(activity), warn_(warn), take_(take) {}

  void run() { descend("", root_.status("", Links::follow).value_or(Status{}), 0); }

 private:
  struct Level {
    std::string path;
    Status status;
    bool through_link = false;
  };

  // `climb` is how far ".." may rise from here before it leaves the tree, or a folder that was
  // reached through a link and so has another parent than it seems to.
  // NOLINTNEXTLINE(misc-no-recursion): check_entry() bounds the depth
  void descend(const std::string& path, const Status& status, std::size_t climb) {
    if (std::ranges::any_of(levels_, [&](const Level& level) {
          return level.status.device == status.device && level.status.inode == status.inode;
        })) {
      fail_at(ErrorCode::source, root_.path(path), "a link leads back into a folder that holds it",
              "remove the looping link, or leave it out with --exclude");
    }
    levels_.push_back({.path = path, .status = status, .through_link = climb == 0});
    if (!path.empty() && filter_.selects(path, true)) list_levels();
    for (const std::string& name : root_.names(path)) {
      if (!is_reserved_name(name)) visit(join_path(path, name), climb);
    }
    levels_.pop_back();
    levels_listed_ = std::min(levels_listed_, levels_.size());
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  void visit(const std::string& path, std::size_t climb) {
    activity_.step();
    if (filter_.excludes(path, false)) return;
    check_entry({.path = path});
    const auto own = root_.status(path, Links::stop);
    if (!own) {
      fail_at(ErrorCode::source_changed, root_.path(path),
              "it vanished while the source was listed",
              "wait until whatever writes there has finished, then run again");
    }
    const auto status = own->is_link() ? follow(path) : own;
    if (!status || filter_.excludes(path, status->is_directory())) return;
    if (!status->is_directory() && !filter_.selects(path, false)) return;
    if (!status->is_directory() && !status->is_file()) {
      warn_(
          fmt::format("{}: skipped, because it is a socket, a pipe or a device", root_.path(path)));
      return;
    }

    const auto target = own->is_link() ? target_inside(path, *status, climb) : std::nullopt;
    if (target) {
      if (!filter_.selects(path, status->is_directory())) return;
      list({.path = path,
            .kind = EntryKind::link,
            .attributes = own->attributes(),
            .target = *target},
           *own, false);
    } else if (status->is_directory()) {
      descend(path, *status, own->is_link() ? 0 : climb + 1);
    } else {
      root_.require_readable(path);
      list(entry_for(path, *status), *status, own->is_link());
    }
  }

  // Empty for a broken link that the filter would not select anyway.
  [[nodiscard]] std::optional<Status> follow(const std::string& path) const {
    try {
      if (auto status = root_.status(path, Links::follow)) return status;
      fail_dangling_link(root_.path(path));
    } catch (const Failure&) {
      if (filter_.selects(path, false)) throw;
    }
    return std::nullopt;
  }

  // What the link should say at a receiver, if it can be a link there.
  [[nodiscard]] std::optional<std::string> target_inside(const std::string& path,
                                                         const Status& status,
                                                         std::size_t climb) const {
    namespace fs = std::filesystem;
    const fs::path folder = fs::path("/") / parent_of(path);
    const auto arrives = [&](std::string_view inside) {
      // What is selected inside a folder arrives by its own path, and must not come twice.
      if (status.is_directory() && !filter_.selects(path, true))
        return !filter_.excludes(inside, true);
      return inside.empty() || filter_.selects(inside, status.is_directory());
    };
    const std::string real = canonical_path(root_.path(path), ErrorCode::source);
    const auto inside = path_below(root_.path(), real);
    if (inside && !arrives(*inside)) return std::nullopt;

    std::string text = root_.read_link(path);
    if (link_stays_inside(text, climb) &&
        arrives((folder / text).lexically_normal().relative_path().string())) {
      return text;
    }
    if (!inside) return std::nullopt;
    return (fs::path("/") / *inside).lexically_relative(folder).string();
  }

  void list(Entry entry, const Status& status, bool through_link) {
    list_levels();
    take_(std::move(entry), status, through_link);
  }

  // A folder is listed only once it, or something inside it, is selected.
  void list_levels() {
    for (; levels_listed_ < levels_.size(); ++levels_listed_) {
      const Level& level = levels_[levels_listed_];
      take_(entry_for(level.path, level.status), level.status, level.through_link);
    }
  }

  const Directory& root_;
  const Filter& filter_;
  Activity& activity_;
  const Warn& warn_;
  const TakeEntry& take_;
  std::vector<Level> levels_;      // the folders that the scan is inside
  std::size_t levels_listed_ = 1;  // the root is no entry
};

}  // namespace

void scan_tree(const Directory& root, const Filter& filter, Activity& activity, const Warn& warn,
               const TakeEntry& take) {
  TreeScan(root, filter, activity, warn, take).run();
}

void scan_file(const Directory& parent, const std::string& name, const Filter& filter,
               const TakeEntry& take) {
  if (!filter.selects(name, false)) return;
  parent.require_readable(name);
  const Status status = parent.status(name, Links::follow).value_or(Status{});
  take(entry_for(name, status), status, true);
}

void fail_dangling_link(const std::string& path) {
  fail_at(ErrorCode::source, path, "the link is dangling: what it points at does not exist",
          "repair or remove it, or leave it out with --exclude");
}

}  // namespace weightcast
