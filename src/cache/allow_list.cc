#include "cache/allow_list.h"

#include <algorithm>

#include "base/strings.h"
#include "origin/sources.h"

namespace weightcast {
namespace {

std::vector<std::string> with_names_of(std::vector<std::string> names, std::string_view path) {
  for (const std::string_view name : split(path, '/')) {
    if (!name.empty()) names.emplace_back(name);
  }
  return names;
}

// Decoded, as the server will have them. Some take a backslash for a slash.
std::vector<std::string> names_of_url(const Url& url) {
  std::string path = percent_decode(url.path);
  std::ranges::replace(path, '\\', '/');
  return with_names_of({url.scheme, url.authority()}, path);
}

std::vector<std::string> names_of_prefix(const std::string& prefix) {
  const std::size_t end = prefix.find("://");
  const std::string scheme = lower_case(prefix.substr(0, end));
  const std::string rest = end == std::string::npos ? "" : prefix.substr(end + 3);
  const auto url = Url::parse(prefix);
  if (is_web_source(prefix) && prefix.find_first_of("@?*") == std::string::npos) {
    if (rest.empty() || scheme == "s3") return with_names_of({scheme}, rest);
    if (url && scheme != "hf") return names_of_url(*url);
    auto names = with_names_of({scheme}, lower_case(rest));
    if (names.size() < 2 || !is_repository_type(names[1]))
      names.insert(names.begin() + 1, "models");
    if (scheme == "hf" && names.size() <= 4) return names;
  }
  fail(ErrorCode::usage,
       fmt::format("--allow: '{}' is not the start of a source", without_secrets(prefix)),
       "write it like hf://, hf://ORG, hf://datasets/ORG/REPO, s3://BUCKET/PREFIX or "
       "https://HOST/PATH, with no pattern, revision, login or query");
}

}  // namespace

AllowList::AllowList(const std::vector<std::string>& prefixes) {
  for (const std::string& prefix : prefixes) prefixes_.push_back(names_of_prefix(prefix));
  if (prefixes_.empty()) prefixes_ = {{"hf"}};
}

bool AllowList::admits(const Names& names) const {
  // Tomcat and others read "..;" as "..".
  const auto climbs = [](const std::string& name) {
    return name == ".." || name.starts_with("..;");
  };
  return std::ranges::none_of(names, climbs) &&
         std::ranges::any_of(prefixes_, [&](const Names& prefix) {
           return std::ranges::mismatch(prefix, names).in1 == prefix.end();
         });
}

bool AllowList::admits(const HubAddress& address) const {
  return admits(with_names_of({"hf", address.type}, lower_case(address.repository)));
}

bool AllowList::admits(const Url& url) const { return admits(names_of_url(url)); }

void AllowList::require(const std::string& source) const {
  if (!is_web_source(source))
    fail_at(ErrorCode::usage, without_secrets(source), "a cache does not hold this kind of source",
            "give one at hf://, s3://, http:// or https://");
  const auto url = Url::parse(source);
  bool is_admitted = false;
  if (is_hub_source(source)) {
    is_admitted = admits(hub_address_of(source));
  } else if (lower_case(source).starts_with("s3://")) {
    is_admitted = admits(with_names_of({"s3"}, source.substr(source.find("://") + 3)));
  } else {
    is_admitted = url && admits(*url);
  }
  if (!is_admitted)
    throw NotAllowed({.code = ErrorCode::auth,
                      .path = without_secrets(source),
                      .cause = "the agent may not fetch this",
                      .remedy = "admit it with the agent's --allow"});
}

}  // namespace weightcast
