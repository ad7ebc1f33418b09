#include "files/link.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

struct stat status_of(std::string_view path) {
  struct stat raw{};
  if (::lstat(std::string(path).c_str(), &raw) != 0) raw = {};
  return raw;
}

// Relative on one file system, so that the link holds wherever that is mounted.
std::string target_from(const std::string& folder, const std::string& destination) {
  std::string_view common = folder;
  while (!path_below(common, destination)) common = parent_of(common);
  const dev_t device = status_of(common).st_dev;
  if (status_of(folder).st_dev != device || status_of(destination).st_dev != device)
    return destination;
  return std::filesystem::path(destination).lexically_relative(folder);
}

std::string name_for_displaced(const std::string& path) {
  std::string name = path + ".replaced";
  for (int number = 2; status_of(name).st_mode != 0; ++number)
    name = fmt::format("{}.replaced-{}", path, number);
  return name;
}

void displace_folder(const Directory& parent, const std::string& name, const std::string& target) {
  const std::string aside(name_of(name_for_displaced(parent.path(name))));
  parent.make_link(aside, target);
  if (parent.try_rename(aside, parent, name, RENAME_EXCHANGE) == 0) return;
  parent.remove(aside, false);
  parent.rename(name, parent, aside);
  parent.make_link(name, target);
}

}  // namespace

std::string locate_link(std::string_view link) {
  link = without_trailing_slashes(link);
  const std::string parent(parent_of(link));
  return join_path(canonical_path(parent.empty() ? "." : parent, ErrorCode::destination),
                   name_of(link));
}

bool link_exists(const std::string& link) {
  return S_ISLNK(status_of(without_trailing_slashes(link)).st_mode);
}

void check_link_path(const LinkOrder& link, const Destination& destination,
                     const SourceFacts* source, const Warn& warn) {
  if (link.path.empty()) return;
  const std::string path = locate_link(link.path);
  if (source != nullptr && !source->is_file && path_below(source->path, path)) {
    fail_at(ErrorCode::destination, path, "--link is inside the source",
            "put it beside the destination");
  }
  if (path_below(destination.path(), path) || path_below(path, destination.path())) {
    fail_at(ErrorCode::destination, path,
            "--link must be neither inside the destination nor above it",
            "put the link beside the destination");
  }
  const mode_t mode = status_of(path).st_mode;
  if (mode == 0 || S_ISLNK(mode)) return;
  if (!S_ISDIR(mode) || !link.displaces_folder ||
      (source != nullptr && path_below(path, source->path))) {
    fail_at(ErrorCode::destination, path, "--link would replace something that is not a link",
            "move it away, or choose another name");
  }
  warn(fmt::format("{} is a folder here and a link on other members, so --link moves it to {}",
                   path, name_for_displaced(path)));
}

void point_link(const LinkOrder& link, const Destination& destination, bool sync) {
  if (link.path.empty()) return;
  check_link_path(link, destination, nullptr, [](const std::string&) {});
  const std::string path = locate_link(link.path);
  std::error_code ignored;
  std::filesystem::create_directories(parent_of(path), ignored);
  const Directory parent = Directory::open(std::string(parent_of(path)), ErrorCode::destination);
  const std::string name(name_of(path));
  const std::string target = target_from(parent.path(), destination.path());
  if (S_ISDIR(status_of(path).st_mode)) {
    displace_folder(parent, name, target);
  } else {
    const std::string draft = fmt::format("{}link-{:x}", kStagingPrefix, random_number());
    parent.make_link(draft, target);
    if (const int number = parent.try_rename(draft, parent, name); number != 0) {
      std::ignore = parent.remove(draft, false);
      parent.raise(number, "move the link into place", name);
    }
  }
  if (sync) parent.open_to_read("").sync();
}

}  // namespace weightcast
