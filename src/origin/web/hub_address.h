#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weightcast {

bool is_repository_type(std::string_view name);

struct HubAddress {
  std::string type = "models";  // or datasets, spaces or kernels
  std::string repository;       // ORG/NAME, or just NAME
  std::string revision = "main";
  std::string path;  // of a folder or a file in it; empty for all

  // What follows "hf://". Throws Failure (usage).
  static HubAddress parse(std::string_view text);
  // The same address for a page of the Hub's web site that shows a repository, a folder or a file.
  static std::optional<std::string> of_page(const std::string& url);

  // What a file of the repository is called in the destination. Empty if it is outside `path`.
  [[nodiscard]] std::optional<std::string_view> below_path(std::string_view file) const;
  // A branch may have a slash in its name. This takes the path's first name as a part of it.
  [[nodiscard]] HubAddress with_longer_revision() const;

  // Its folder in `cache`, or in this user's own cache if that is empty. Throws Failure
  // (destination).
  [[nodiscard]] std::string folder_in(const std::string& cache) const;
};

}  // namespace weightcast
