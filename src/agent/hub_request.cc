#include "agent/hub_request.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "base/strings.h"
#include "origin/web/url.h"
#include "weightcast/error.h"

namespace weightcast {
namespace {

using UrlNames = std::span<const std::string>;

bool is_one_of(const std::string& name, std::initializer_list<std::string_view> choices) {
  return std::ranges::count(choices, name) > 0;
}

std::string joined(UrlNames names) { return fmt::format("{}", fmt::join(names, "/")); }

// The oldest repositories have no owner in their names.
std::size_t names_of_repository(UrlNames names) {
  const auto is_call = [&](std::size_t at) {
    return at < names.size() &&
           is_one_of(names[at], {"resolve", "revision", "tree", "commits", "refs", "discussions",
                                 "paths-info", "auth-check"});
  };
  return names.size() < 2 || (names.size() > 2 && is_call(1) && !is_call(2)) ? 1 : 2;
}

}  // namespace

std::optional<HubRequest> HubRequest::parse(const std::string& target) try {
  if (!target.starts_with('/')) return std::nullopt;
  std::vector<std::string> all;
  for (const std::string_view name : split(without_trailing_slashes(target).substr(1), '/'))
    all.push_back(percent_decode(name));
  const std::string whole = joined(all);
  if (whole.find_first_of({'\0', '\\'}) != std::string::npos ||
      std::ranges::any_of(split(whole, '/'), [](std::string_view name) {
        return name.empty() || name == "." || name == "..";
      }))
    return std::nullopt;

  UrlNames names = all;
  const auto take = [&](std::size_t count) {
    count = std::min(count, names.size());
    return joined(std::exchange(names, names.subspan(count)).first(count));
  };
  const bool is_api = names.front() == "api";
  if (is_api) take(1);
  const bool has_type =
      !names.empty() && is_repository_type(names.front()) && (is_api || names.front() != "models");
  if (is_api && !has_type) return std::nullopt;
  const std::string type = has_type ? take(1) : "models";
  const std::string repository = take(names_of_repository(names));
  const std::string call = take(1);

  HubRequest request;
  if (is_api && (call.empty() || call == "revision")) request.kind = Kind::revision;
  if (is_api && call == "tree") request.kind = Kind::tree;
  if (!is_api && (call != "resolve" || names.size() < 2)) return std::nullopt;
  if (!is_api) request.kind = Kind::file;
  const bool has_revision = request.kind != Kind::other && !names.empty();
  const std::string revision =
      has_revision ? take(request.kind == Kind::revision ? names.size() : 1) : "main";
  request.path = joined(names);
  request.address =
      HubAddress::parse(fmt::format("{}/{}@{}", type, repository, percent_encode(revision)));
  if (request.address.repository != repository || !request.address.path.empty())
    return std::nullopt;
  return request;
} catch (const Failure&) {
  return std::nullopt;
}

std::optional<FilePart> FilePart::parse(std::string_view header, std::uint64_t size) {
  constexpr std::string_view kUnit = "bytes=";
  if (!header.starts_with(kUnit)) return std::nullopt;
  const auto ends = split(header.substr(kUnit.size()), '-');
  const auto first = parse_unsigned(ends.front());
  const auto last = parse_unsigned(ends.back());
  if (ends.size() != 2) return std::nullopt;
  if (ends.front().empty() && last)
    return FilePart{size - std::min(size, *last), std::min(size, *last)};
  if (!first || (!ends.back().empty() && (!last || *last < *first))) return std::nullopt;
  if (*first >= size) return FilePart{};
  return FilePart{*first, std::min(last.value_or(size), size - 1) - *first + 1};
}

}  // namespace weightcast
