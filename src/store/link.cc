#include "store/link.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

// The link itself must not be resolved: it points at the previous version.
std::string locate_link(std::string_view link) {
  link = without_trailing_slashes(link);
  const std::string parent(parent_of(link));
  return join_path(canonical_path(parent.empty() ? "." : parent, ErrorCode::destination),
                   name_of(link));
}

}  // namespace

void check_link_path(const std::string& link, const Site& site, const std::string& source) {
  const std::string path = locate_link(link);
  if (!source.empty() && path_below(source, path)) {
    fail_at(ErrorCode::destination, path, "--link is inside the source",
            "put it beside the destination");
  }
  struct stat raw{};
  if (path_below(site.path(), path) || path_below(path, site.path())) {
    fail_at(ErrorCode::destination, path,
            "--link must be neither inside the destination nor above it",
            "put the link beside the destination");
  }
  if (::lstat(path.c_str(), &raw) == 0 && !S_ISLNK(raw.st_mode)) {
    fail_at(ErrorCode::destination, path, "--link would replace something that is not a link",
            "move it away, or choose another name");
  }
}

void point_link(const std::string& link, const Site& site, bool sync) {
  check_link_path(link, site, "");
  const std::string path = locate_link(link);
  std::error_code ignored;
  std::filesystem::create_directories(parent_of(path), ignored);
  const Directory parent = Directory::open(std::string(parent_of(path)), ErrorCode::destination);
  const std::string draft = fmt::format("{}link-{:x}", kStagingPrefix, random_number());
  parent.make_link(draft, site.path());
  const std::string name(name_of(path));
  if (const int number = parent.try_rename(draft, parent, name); number != 0) {
    std::ignore = parent.remove(draft, false);
    parent.raise(number, "move the link into place", name);
  }
  if (sync) parent.open_to_read("").sync();
}

}  // namespace weightcast
