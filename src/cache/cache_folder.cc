#include "cache/cache_folder.h"

#include <fmt/core.h>
#include <sys/file.h>

#include <filesystem>

#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

constexpr std::string_view kCacheMarkPrefix = "weightcast-cache-v";
constexpr const char* kCacheMark = "weightcast-cache-v1";
constexpr const char* kUnfinished = "unfinished";

Directory open_or_create(const std::string& given) {
  const std::string path = canonical_path(given, ErrorCode::destination);
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail_system(ErrorCode::destination, error.value(), "create the cache's folder", path);
  return Directory::open(path, ErrorCode::destination);
}

// An agent removes files, so it takes no folder that may hold someone else's.
File lock_mark(const Directory& root) {
  std::vector<std::string> names = root.names();
  std::erase(names, kLostAndFound);
  for (const std::string& name : names) {
    if (name.starts_with(kCacheMarkPrefix) && name != kCacheMark) {
      fail_at(ErrorCode::destination, root.path(),
              fmt::format("this cache has format version {}, and this release reads only 1",
                          name.substr(kCacheMarkPrefix.size())),
              "run the release that wrote it, or give --cache another folder");
    }
  }
  if (!names.empty() && std::ranges::count(names, kCacheMark) == 0) {
    fail_at(ErrorCode::destination, root.path(),
            fmt::format("this folder is no cache of weightcast, and holds {}", list_some(names)),
            "give --cache a new or an empty folder");
  }
  File mark = root.open_to_write(kCacheMark, true);
  if (::flock(mark.fd(), LOCK_EX | LOCK_NB) == 0) return mark;
  if (errno != EWOULDBLOCK) fail_system(ErrorCode::destination, errno, "lock it", root.path());
  fail_at(ErrorCode::destination, root.path(), "another agent is using this cache",
          "stop that one, or give --cache another folder");
}

}  // namespace

CacheFolder::CacheFolder(const std::string& path)
    : root_(open_or_create(path)), lock_(lock_mark(root_)) {
  // The mark is on the disk before anything else is.
  if (!root_.status("objects", Links::stop)) root_.open_to_read("").sync();
  IoWatchdog unwatched;
  root_.remove_tree(kUnfinished, unwatched);
  for (const char* name : {"objects", "sources", kUnfinished}) root_.make_directory(name, 0700);
  root_.make_directory("hub", 0755);
}

std::optional<std::string> CacheFolder::read(const std::string& relative) const {
  const auto file = root_.open_if_there(relative, Links::stop);
  if (!file) return std::nullopt;
  std::string bytes(file->status().size, '\0');
  return file->read_at(0, bytes) ? std::optional(std::move(bytes)) : std::nullopt;
}

void CacheFolder::write(const std::string& relative, std::string_view bytes,
                        std::uint32_t mode) const {
  const std::string draft = fmt::format("{}/{:x}", kUnfinished, random_number());
  try {
    const File file = root_.open_to_write(draft, true);
    file.write_at(0, bytes);
    root_.set_mode(draft, mode);
    file.sync();
    root_.rename(draft, root_, relative);
  } catch (const Failure&) {
    root_.remove(draft, false);
    throw;
  }
  root_.open_to_read(std::string(parent_of(relative))).sync();
}

}  // namespace weightcast
