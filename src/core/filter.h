#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weightcast {

// --include and --exclude. A pattern with no slash is tried on every name in a path; one with a
// slash on the path from the top, where `*` also crosses folders. What matches a folder applies to
// everything inside it, and a trailing slash matches folders only. Exclusion wins.
class Filter {
 public:
  Filter() = default;
  Filter(const std::vector<std::string>& include, const std::vector<std::string>& exclude);

  [[nodiscard]] bool excludes(std::string_view path, bool is_directory) const;
  // A folder that is neither selected nor excluded may still have selected files inside.
  [[nodiscard]] bool selects(std::string_view path, bool is_directory) const;
  // Whether it may treat the content of one folder in two ways, if that has two paths.
  [[nodiscard]] bool depends_on_place() const;

 private:
  struct Pattern {
    std::string glob;
    bool whole_path = false;
    bool directories_only = false;
  };
  static std::vector<Pattern> compile(const std::vector<std::string>& patterns);
  static bool any_match(const std::vector<Pattern>& patterns, std::string_view path,
                        bool is_directory);

  std::vector<Pattern> include_;
  std::vector<Pattern> exclude_;
};

}  // namespace weightcast
