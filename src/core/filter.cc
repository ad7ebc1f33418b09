#include "core/filter.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/strings.h"

namespace weightcast {
namespace {

// fnmatch has no "**/", which may also stand for no folder at all. `from` is where to look for one.
// NOLINTNEXTLINE(misc-no-recursion): once for each "**/" of the user's own pattern
bool glob_matches(const std::string& glob, const std::string& text, std::size_t from = 0) {
  std::size_t at = glob.find("**/", from);
  while (at != std::string::npos && at > 0 && glob[at - 1] != '/') at = glob.find("**/", at + 1);
  if (at == std::string::npos) return ::fnmatch(glob.c_str(), text.c_str(), 0) == 0;
  return glob_matches(glob, text, at + 3) || glob_matches(std::string(glob).erase(at, 3), text, at);
}

}  // namespace

Filter::Filter(const std::vector<std::string>& include, const std::vector<std::string>& exclude)
    : include_(compile(include)), exclude_(compile(exclude)) {}

bool Filter::excludes(std::string_view path, bool is_directory) const {
  return any_match(exclude_, path, is_directory);
}

bool Filter::selects(std::string_view path, bool is_directory) const {
  return !excludes(path, is_directory) &&
         (include_.empty() || any_match(include_, path, is_directory));
}

bool Filter::depends_on_place() const {
  return std::ranges::any_of(include_, &Pattern::whole_path) ||
         std::ranges::any_of(exclude_, &Pattern::whole_path);
}

std::vector<Filter::Pattern> Filter::compile(const std::vector<std::string>& patterns) {
  std::vector<Pattern> compiled;
  for (std::string_view glob : patterns) {
    const bool directories_only = glob.ends_with('/');
    while (glob.ends_with('/')) glob.remove_suffix(1);
    const bool whole_path = glob.find('/') != std::string_view::npos;
    if (glob.starts_with("./")) glob.remove_prefix(2);
    if (glob.starts_with('/')) glob.remove_prefix(1);
    compiled.push_back({.glob = std::string(glob),
                        .whole_path = whole_path,
                        .directories_only = directories_only});
  }
  return compiled;
}

bool Filter::any_match(const std::vector<Pattern>& patterns, std::string_view path,
                       bool is_directory) {
  for (; !path.empty() && !patterns.empty(); path = parent_of(path), is_directory = true) {
    for (const Pattern& pattern : patterns) {
      if (pattern.directories_only && !is_directory) continue;
      if (glob_matches(pattern.glob, std::string(pattern.whole_path ? path : name_of(path)))) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace weightcast
