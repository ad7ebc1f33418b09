#include "origin/flat_listing.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"

namespace weightcast {
namespace {

class TreeBuilder {
 public:
  // Entries must come in tree order.
  void add(ListedFile file, bool is_folder) {
    check_entry({.path = file.path});
    const Attributes attributes{.mode = 0777, .mtime_ns = file.mtime_ns.value_or(now_ns_)};
    const std::string_view folder = is_folder ? file.path : parent_of(file.path);
    while (!path_below(open_folder_, folder)) open_folder_ = std::string(parent_of(open_folder_));
    while (open_folder_.size() < folder.size()) {
      open_folder_ = folder.substr(0, folder.find('/', open_folder_.size() + 1));
      catalog_.append(
          {.path = open_folder_, .kind = EntryKind::directory, .attributes = attributes}, {});
    }
    if (is_folder) return;
    Entry entry{.path = std::move(file.path),
                .size = file.pin.size,
                .attributes = {0666, attributes.mtime_ns}};
    if (!file.target.empty())
      entry = {.path = std::move(entry.path),
               .kind = EntryKind::link,
               .attributes = attributes,
               .target = std::move(file.target)};
    catalog_.append(std::move(entry), std::move(file.pin), std::move(file.hash));
  }

  Catalog take() && { return std::move(catalog_); }

 private:
  Catalog catalog_{.replicas = {{}}};
  std::string open_folder_;
  std::int64_t now_ns_ = wall_time_ns();
};

}  // namespace

Catalog catalog_of(std::vector<ListedFile> files, const Filter& filter, const std::string& origin) {
  std::erase_if(files, [&](const ListedFile& file) {
    const bool is_folder = file.path.ends_with('/');
    return !file.path.starts_with('/') &&
           !filter.selects(without_trailing_slashes(file.path), is_folder);
  });
  std::ranges::stable_sort(files, path_less, &ListedFile::path);
  TreeBuilder tree;
  try {
    for (std::size_t i = 0; i < files.size(); ++i) {
      ListedFile& file = files[i];
      const ListedFile* next = i + 1 < files.size() ? &files[i + 1] : nullptr;
      const bool holds_others = next != nullptr && next->path.starts_with(file.path + "/");
      const bool is_folder = file.path.ends_with('/');
      if (next != nullptr && next->path == file.path && !is_folder) {
        fail_at(ErrorCode::protocol, file.path,
                fmt::format("'{}' and '{}' would be the same file", file.pin.key, next->pin.key),
                "");
      }
      if (is_folder) file.path.pop_back();
      // Some tools mark a folder by an empty object of its very name.
      if (holds_others && file.pin.size == 0) continue;
      if (holds_others)
        fail_at(ErrorCode::protocol, file.path, "this is both a file and a folder", "");
      tree.add(std::move(file), is_folder);
    }
  } catch (const Failure& failure) {
    Error error = failure.error();
    error.path = origin + "/" + error.path;
    if (error.code == ErrorCode::protocol)
      error = {.code = ErrorCode::source,
               .path = error.path,
               .cause = error.cause,
               .remedy = "rename it at the source, or leave it out with --exclude"};
    throw Failure(error);
  }
  return std::move(tree).take();
}

Catalog catalog_of_file(ListedFile file, const Selection& selection, const std::string& origin) {
  if (file.path.empty() || file.path.find('/') != std::string::npos) {
    fail_at(ErrorCode::source, origin, "the address does not end in the name of a file",
            "give the address of one file");
  }
  Catalog catalog = catalog_of({std::move(file)}, selection.filter(), origin);
  catalog.single_file = true;
  return catalog;
}

void require_listable(std::size_t files, const std::string& origin) {
  if (files <= limits::kEntries) return;
  fail_at(ErrorCode::limit, origin,
          fmt::format("this is past the limit of {} files and folders", limits::kEntries),
          "pull it in parts");
}

}  // namespace weightcast
