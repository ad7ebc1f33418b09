#include "files/scanner.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/fail.h"
#include "base/strings.h"
#include "core/limits.h"
#include "files/sparse.h"

namespace weightcast {
namespace {

Entry entry_for(const Directory& root, std::string path, const Status& status) {
  const std::uint64_t hole_bytes =
      status.is_file() && status.hole_bytes > 0
          ? real_hole_bytes(root.open_to_read(path, Links::follow), status)
          : 0;
  return {.path = std::move(path),
          .kind = status.is_directory() ? EntryKind::directory : EntryKind::file,
          .size = status.is_file() ? status.size : 0,
          .attributes = status.attributes(),
          .hole_bytes = hole_bytes};
}

class TreeScan {
 public:
  TreeScan(const Directory& root, const Filter& filter, IoWatchdog& watchdog, const Warn& warn,
           const TakeEntry& take)
      : root_(root), filter_(filter), watchdog_(watchdog), warn_(warn), take_(take) {}

  // NOLINTNEXTLINE(misc-no-recursion): a count starts no other
  void run() { descend("", root_.status("", Links::follow).value_or(Status{}), 0); }

 private:
  using Visit = std::tuple<std::uint64_t, std::uint64_t, bool>;  // device, inode, and if selected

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
    const bool selected = filter_.selects(path, true);
    const Visit key{status.device, status.inode, selected};
    const auto known = climb == 0 ? sizes_.find(key) : sizes_.end();
    if (known != sizes_.end() && only_counts_) {
      count(known->second, path);
      return;
    }
    if (known != sizes_.end()) count_ahead(known->second);
    const std::uint64_t before = listed_;
    levels_.push_back({.path = path, .status = status, .through_link = climb == 0});
    if (!path.empty() && selected) list_levels();
    for (const std::string& name : root_.names(path)) {
      if (!is_passed_over(name)) visit(join_path(path, name), climb);
    }
    levels_.pop_back();
    levels_listed_ = std::min(levels_listed_, levels_.size());
    if (climb == 0) sizes_[key] = listed_ - before;
  }

  void count(std::uint64_t entries, const std::string& path) {
    listed_ += entries;
    if (listed_ <= limits::kEntries) return;
    fail_at(ErrorCode::limit, root_.path(path),
            fmt::format("with what its links lead to, the source is past the limit of {} files and "
                        "folders",
                        limits::kEntries),
            "leave the links out with --exclude, or send the tree in parts");
  }

  // Links that lead to the same folders again and again make a huge tree of a small one. A second
  // scan, which enters each of those folders once, finds its size before it fills the memory.
  // NOLINTNEXTLINE(misc-no-recursion)
  void count_ahead(std::uint64_t repeated) {
    constexpr std::uint64_t kWorthCounting = 10'000;
    const bool was_due = repeated_ > kWorthCounting;
    repeated_ += repeated + 1;
    if (was_due || repeated_ <= kWorthCounting || filter_.depends_on_place()) return;
    const Warn no_warning = [](const std::string&) {};
    const TakeEntry no_entry = [](const Entry&, const Status&, bool) {};
    TreeScan counter(root_, filter_, watchdog_, no_warning, no_entry);
    counter.only_counts_ = true;
    counter.run();
  }

  // NOLINTNEXTLINE(misc-no-recursion)
  void visit(const std::string& path, std::size_t climb) {
    watchdog_.step();
    if (filter_.excludes(path, false)) return;
    check_entry({.path = path});
    const auto own = root_.status(path, Links::stop);
    if (!own) {
      fail_at(ErrorCode::source_changed, root_.path(path),
              "it vanished while the source was listed",
              "wait until whatever writes there has finished, then run again");
    }
    if (own->is_directory() && name_of(path) == kLostAndFound &&
        (!root_.is_readable(path) || root_.names(path).empty())) {
      return;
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
      const Status version = current(path, *status);
      list(entry_for(root_, path, version), version, own->is_link());
    }
  }

  // An NFS client may not notice for a minute that another host has rewritten the file.
  [[nodiscard]] Status current(const std::string& path, const Status& cached) const {
    const bool is_local = !networked_ && cached.device == levels_.front().status.device;
    return is_local ? cached : root_.current_status(path).value_or(cached);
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
    ++listed_;
  }

  // A folder is listed only once it, or something inside it, is selected.
  void list_levels() {
    for (; levels_listed_ < levels_.size(); ++levels_listed_) {
      const Level& level = levels_[levels_listed_];
      take_(entry_for(root_, level.path, level.status), level.status, level.through_link);
      ++listed_;
    }
  }

  const Directory& root_;
  const Filter& filter_;
  IoWatchdog& watchdog_;
  const Warn& warn_;
  const TakeEntry& take_;
  bool networked_ = root_.networked();
  std::vector<Level> levels_;      // the folders that the scan is inside
  std::size_t levels_listed_ = 1;  // the root is no entry
  std::uint64_t listed_ = 0;
  std::map<Visit, std::uint64_t> sizes_;  // in entries, of the folders that links have led to
  std::uint64_t repeated_ = 0;
  bool only_counts_ = false;
};

}  // namespace

void scan_tree(const Directory& root, const Filter& filter, IoWatchdog& watchdog, const Warn& warn,
               const TakeEntry& take) {
  TreeScan(root, filter, watchdog, warn, take).run();
}

void scan_file(const Directory& parent, const std::string& name, const Filter& filter,
               const TakeEntry& take) {
  if (!filter.selects(name, false)) return;
  parent.require_readable(name);
  const Status status = parent.current_status(name).value_or(Status{});
  take(entry_for(parent, name, status), status, true);
}

void fail_dangling_link(const std::string& path) {
  fail_at(ErrorCode::source, path, "the link is dangling: what it points at does not exist",
          "repair or remove it, or leave it out with --exclude");
}

}  // namespace weightcast
