#include "files/link_history.h"

#include <fmt/core.h>

#include <filesystem>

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

// What a folder holds, going by names, sizes and times.
struct Contents {
  Contents(const Directory& folder, IoWatchdog& watchdog)
      : device(folder.status("", Links::follow).value_or(Status{}).device) {
    add(folder, watchdog);
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which the length of a path bounds
  void add(const Directory& folder, IoWatchdog& watchdog) {
    in_use = in_use || is_in_use(folder);
    for (const std::string& name : folder.names()) {
      watchdog.heartbeat();
      const auto status = folder.status(name, Links::stop);
      if (!status || is_reserved_name(name)) continue;
      ++entries;
      digest = chain(digest, digest_of(name));
      if (!status->is_directory())
        digest = chain(digest, {status->size, static_cast<std::uint64_t>(status->mtime_ns)});
      has_mount = has_mount || (status->is_directory() && status->device != device);
      if (const auto inner =
              status->is_directory() && !has_mount ? folder.subdirectory(name) : std::nullopt)
        add(*inner, watchdog);
    }
    digest = chain(digest, {});
  }

  std::uint64_t device;
  std::size_t entries = 0;
  Digest digest;
  bool has_mount = false;
  bool in_use = false;
};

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
bool retire(const History::Version& version, const std::string& current, IoWatchdog& watchdog,
            const Warn& warn) {
  const std::string above(parent_of(version.folder));
  if (std::error_code absent; !std::filesystem::is_directory(above, absent)) return true;
  const Directory parent = Directory::open(above, ErrorCode::destination);
  const std::string name(name_of(version.folder));
  const std::string doomed = fmt::format("{}retired-{:x}", kStagingPrefix, stable_hash(name));
  parent.remove_tree(doomed, watchdog);
  const auto folder = parent.subdirectory(name);
  if (!folder) return true;
  const Contents contents(*folder, watchdog);
  if (contents.in_use ||
      path_below(canonical_path(version.folder, ErrorCode::destination), current))
    return false;
  if (contents.digest != version.digest || contents.has_mount) {
    warn(fmt::format("--keep leaves {} alone, since it has changed after it was published",
                     version.folder));
    return true;
  }
  parent.rename(name, parent, doomed);
  parent.remove_tree(doomed, watchdog);
  return true;
}

}  // namespace

void add_to_link_history(const std::string& link, const std::string& folder, std::size_t entries,
                         IoWatchdog& watchdog, const Warn& warn) {
  History history(link);
  std::erase_if(history.versions,
                [&](const History::Version& old) { return old.folder == folder; });
  const Contents contents(Directory::open(folder, ErrorCode::destination), watchdog);
  if (contents.entries <= entries) {
    history.versions.push_back({folder, contents.digest});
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
  // Folders that are gone do not count, and one that the link points at does even if it is not
  // listed.
  std::size_t kept = !history.versions.empty() && history.versions.back().folder == current ? 0 : 1;
  std::vector<std::string> done;
  for (auto version = history.versions.rbegin(); version != history.versions.rend(); ++version) {
    if (std::error_code absent; kept < keep && std::filesystem::exists(version->folder, absent)) {
      ++kept;
    } else if (retire(*version, current, watchdog, warn)) {
      done.push_back(version->folder);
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
