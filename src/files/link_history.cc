#include "files/link_history.h"

#include <fmt/core.h>

#include <filesystem>
#include <set>

#include "base/codec.h"
#include "base/strings.h"
#include "base/system.h"
#include "files/folder_lock.h"
#include "files/link.h"

namespace weightcast {
namespace {

constexpr std::uint64_t kHistoryVersion = 1;
// Without --keep the history would grow for ever. Older folders are forgotten, and so stay.
constexpr std::size_t kLongestHistory = 10'000;
constexpr std::size_t kMostHistoryBytes = kLongestHistory * 5000;

using Visit = std::function<void(const Directory& home, const std::string& name,
                                 const std::string& path, const Status&)>;

// Follows no link.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which a path's length bounds
void visit_tree(const Directory& folder, const std::string& above, IoWatchdog& watchdog,
                const Visit& visit) {
  for (const std::string& name : folder.names()) {
    watchdog.heartbeat();
    const auto status = folder.status(name, Links::stop);
    if (!status || is_passed_over(name)) continue;
    visit(folder, name, join_path(above, name), *status);
    if (const auto inner = status->is_directory() ? folder.subdirectory(name) : std::nullopt)
      visit_tree(*inner, join_path(above, name), watchdog, visit);
  }
}

// Of the paths, sizes and times. `also` sees each entry too.
Digest digest_of_tree(const Directory& folder, IoWatchdog& watchdog, const Visit& also) {
  Digest digest;
  visit_tree(folder, "", watchdog,
             [&](const Directory& home, const std::string& name, const std::string& path,
                 const Status& status) {
               digest = chain(digest, digest_of(path));
               if (!status.is_directory())
                 digest = chain(digest, {status.size, static_cast<std::uint64_t>(status.mtime_ns)});
               also(home, name, path, status);
             });
  return digest;
}

// Adds the folder, and each place that its links pass through. A trainer may link a new step's
// tokenizer to an old one's.
void add_needs_of(const std::string& folder, std::set<std::string>& needed, IoWatchdog& watchdog) {
  needed.insert(folder);
  visit_tree(Directory::open(folder, ErrorCode::destination), "", watchdog,
             [&](const Directory& home, const std::string& name, const std::string& /*path*/,
                 const Status& status) {
               std::error_code not_a_link;
               for (std::filesystem::path link = home.path(name); status.is_link();) {
                 const auto target = std::filesystem::read_symlink(link, not_a_link);
                 if (not_a_link) break;
                 link = locate_link((link.parent_path() / target).native());
                 if (!needed.insert(link.lexically_normal()).second) break;
               }
             });
}

class History {
 public:
  struct Version {
    std::string folder;
    Digest digest;
  };

  explicit History(const std::string& link)
      : link_(locate_link(link)),
        home_(Directory::open(std::string(parent_of(link_)), ErrorCode::destination)),
        name_(fmt::format(".{}.history", name_of(link_))) {
    home_.refresh();
    if (!home_.status(name_, Links::stop)) return;
    const std::string bytes = read_small_file(home_.path(name_), kMostHistoryBytes,
                                              ErrorCode::destination, "the link's history");
    try {
      Decoder in(bytes);
      if (in.read<std::uint64_t>() != kHistoryVersion) fail_protocol("another version");
      while (!in.done()) {
        const auto folder = std::filesystem::path(home_.path()) / in.read<std::string>();
        versions.push_back({folder.lexically_normal(), in.read<Digest>()});
      }
    } catch (const Failure&) {
      fail_at(ErrorCode::destination, home_.path(name_), "this is damaged, or from a later release",
              "upgrade weightcast, or remove it and any old folders by hand");
    }
  }

  void save() const {
    Encoder out;
    out.put(kHistoryVersion);
    for (const auto& [folder, digest] :
         std::span(versions).last(std::min(versions.size(), kLongestHistory))) {
      out.put(std::filesystem::path(folder).lexically_relative(home_.path()).native());
      out.put(digest);
    }
    const std::string draft = fmt::format("{}history-{:x}", kStagingPrefix, random_number());
    try {
      const File file = home_.open_to_write(draft, true);
      file.write_at(0, out.take());
      file.sync();
      home_.set_mode(draft, 0666 & ~process_umask());
      home_.rename(draft, home_, name_);
    } catch (const Failure&) {
      home_.remove(draft, false);
      throw;
    }
  }

  std::vector<Version> versions;

 private:
  std::string link_;
  Directory home_;
  std::string name_;
};

// False if it has to wait. It gets another name first, so that no half of it is left under its own.
bool retire(const History::Version& version, const std::string& link,
            const std::set<std::string>& needed, IoWatchdog& watchdog, const Warn& warn) {
  const std::string above(parent_of(version.folder));
  if (std::error_code absent; !std::filesystem::is_directory(above, absent)) return true;
  const Directory parent = Directory::open(above, ErrorCode::destination);
  const std::string name(name_of(version.folder));
  const std::string doomed = fmt::format("{}retired-{:x}", kStagingPrefix, stable_hash(name));
  if (!parent.try_remove_tree(doomed, watchdog)) return false;
  const auto folder = parent.subdirectory(name);
  if (!folder) return true;
  const std::uint64_t device = parent.status(name, Links::stop).value_or(Status{}).device;
  bool has_mount = false;
  bool in_use = false;
  const Digest digest = digest_of_tree(
      *folder, watchdog,
      [&](const Directory& home, const std::string& inner, const std::string& /*path*/,
          const Status& status) {
        const auto below = status.is_directory() ? home.subdirectory(inner) : std::nullopt;
        has_mount = has_mount || (below && status.device != device);
        in_use = in_use || (below && is_in_use(*below));
      });
  // These are looked at last, since the link may be rolled back, or a transfer begin, at any time.
  const auto overlaps =
      [real = canonical_path(version.folder, ErrorCode::destination)](const std::string& place) {
        return path_below(real, place) || path_below(place, real);
      };
  if (in_use || std::ranges::any_of(needed, overlaps) ||
      overlaps(canonical_path(link, ErrorCode::destination)) || is_in_use(*folder))
    return false;
  if (digest != version.digest || has_mount) {
    warn(fmt::format("--keep leaves {} alone, since it was changed after its transfer",
                     version.folder));
    return true;
  }
  parent.rename(name, parent, doomed);
  return parent.try_remove_tree(doomed, watchdog);
}

}  // namespace

void add_to_link_history(const std::string& link, const std::string& folder,
                         const std::function<bool(const std::string&)>& transferred,
                         IoWatchdog& watchdog, const Warn& warn) {
  History history(link);
  std::erase_if(history.versions,
                [&](const History::Version& old) { return old.folder == folder; });
  bool has_more = false;
  const Digest digest = digest_of_tree(
      Directory::open(folder, ErrorCode::destination), watchdog,
      [&](const Directory& /*home*/, const std::string& /*name*/, const std::string& path,
          const Status& /*status*/) { has_more = has_more || !transferred(path); });
  if (!has_more) {
    history.versions.push_back({folder, digest});
  } else {
    warn(fmt::format("--keep will never remove {}, since it holds more than was transferred",
                     folder));
  }
  history.save();
}

void retire_link_history(const std::string& link, std::size_t keep, IoWatchdog& watchdog,
                         const Warn& warn) {
  History history(link);
  const std::string current = canonical_path(link, ErrorCode::destination);
  std::erase_if(history.versions,
                [&](const History::Version& each) { return each.folder == current; });
  if (history.versions.size() < keep) return;
  std::set<std::string> needed;
  add_needs_of(current, needed, watchdog);
  std::size_t kept = 1;
  std::vector<std::string> done;
  std::ranges::reverse(history.versions);
  for (const History::Version& version : history.versions) {
    if (std::error_code absent;
        kept < keep && std::filesystem::is_directory(version.folder, absent)) {
      ++kept;
      add_needs_of(version.folder, needed, watchdog);
    } else if (retire(version, link, needed, watchdog, warn)) {
      done.push_back(version.folder);
    }
  }
  if (done.empty()) return;
  // Read again, since removing takes long enough for another transfer to have added to it.
  History now(link);
  std::erase_if(now.versions, [&](const History::Version& old) {
    return std::ranges::count(done, old.folder) > 0;
  });
  now.save();
}

}  // namespace weightcast
