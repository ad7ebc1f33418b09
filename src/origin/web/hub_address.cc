#include "origin/web/hub_address.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/fail.h"
#include "base/strings.h"
#include "origin/web/hub_settings.h"
#include "origin/web/url.h"

namespace weightcast {
namespace {

using Names = std::span<const std::string_view>;

bool has_plain_names(std::string_view path) {
  return path.find('\0') == std::string_view::npos &&
         std::ranges::none_of(split(path, '/'), [](std::string_view name) {
           return name.empty() || name == "." || name == "..";
         });
}

std::string take_names(Names& names, std::size_t count) {
  const Names taken = names.first(std::min(count, names.size()));
  names = names.subspan(taken.size());
  return fmt::format("{}", fmt::join(taken, "/"));
}

}  // namespace

bool is_repository_type(std::string_view name) {
  return name == "models" || name == "datasets" || name == "spaces" || name == "kernels";
}

HubAddress HubAddress::parse(std::string_view text) {
  const auto refuse = [&](const char* cause, const char* remedy) {
    fail_at(ErrorCode::usage, fmt::format("hf://{}", text), cause, remedy);
  };
  HubAddress address;
  const std::vector<std::string_view> all = split(without_trailing_slashes(text), '/');
  Names names = all;
  if (names.size() > 2 && names[0] == "buckets") {
    refuse("this is a storage bucket, and weightcast reads only repositories",
           "copy it with 'hf buckets' on one node, then broadcast that folder");
  }
  if (names.size() > 1 && is_repository_type(names[0])) address.type = take_names(names, 1);
  address.repository = take_names(names, names[0].find('@') == std::string_view::npos ? 2 : 1);
  if (const auto at = address.repository.find('@'); at != std::string::npos) {
    address.revision = percent_decode(address.repository.substr(at + 1));
    address.repository.erase(at);
    if (address.revision == "refs" && names.size() >= 2 &&
        (names[0] == "pr" || names[0] == "convert")) {
      address.revision += "/" + take_names(names, 2);
    }
  }
  address.path = take_names(names, names.size());
  if (!has_plain_names(address.repository) || !has_plain_names(address.revision) ||
      percent_encode(address.repository, true) != address.repository ||
      (!address.path.empty() && !has_plain_names(address.path))) {
    refuse("this does not name a repository",
           "write it like hf://[datasets/]ORG/REPO[@REVISION][/PATH]");
  }
  return address;
}

std::optional<std::string> HubAddress::of_page(const std::string& url) {
  const auto page = Url::parse(url);
  if (!page || !is_hub_site(*page) || !page->login.empty()) return std::nullopt;
  const std::vector<std::string_view> all = split(without_trailing_slashes(page->path), '/');
  Names names = Names(all).subspan(1);
  if (names.size() < 2) return std::nullopt;
  const std::string repository = take_names(names, is_repository_type(names[0]) ? 3 : 2);
  if (names.empty()) return "hf://" + repository;
  const std::string view = take_names(names, 1);
  if (names.empty() || (view != "tree" && view != "blob")) return std::nullopt;
  const std::string revision = take_names(names, 1);
  return join_path(fmt::format("hf://{}@{}", repository, revision),
                   percent_decode(take_names(names, names.size())));
}

std::optional<std::string_view> HubAddress::below_path(std::string_view file) const {
  return file == path ? name_of(file) : path_below(path, file);
}

HubAddress HubAddress::with_longer_revision() const {
  HubAddress longer = *this;
  const std::size_t slash = std::min(path.find('/'), path.size());
  longer.revision += "/" + path.substr(0, slash);
  longer.path.erase(0, slash + 1);
  return longer;
}

std::string HubAddress::folder_in(const std::string& cache) const {
  const auto root = cache.empty() ? hub_cache_root() : cache;
  if (!root)
    fail(ErrorCode::destination, "there is no HOME to hold a Hugging Face cache",
         "set HF_HOME, or pass --hf-cache=DIR");
  return join_path(*root, fmt::format("{}--{}", type, fmt::join(split(repository, '/'), "--")));
}

}  // namespace weightcast
