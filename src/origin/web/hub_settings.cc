#include "origin/web/hub_settings.h"

#include <unistd.h>

#include "base/strings.h"
#include "base/system.h"

namespace weightcast {
namespace {

bool is_true_for_hub(const char* variable) {
  const std::string value = lower_case(environment_variable(variable).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::optional<std::string> in_hub_home(std::string_view name) {
  if (const auto home = path_variable("HF_HOME")) return join_path(*home, name);
  const auto cache = user_cache_folder();
  return cache ? std::optional(join_path(join_path(*cache, "huggingface"), name)) : std::nullopt;
}

}  // namespace

HubToken hub_token() {
  if (is_true_for_hub("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    HubToken token{std::string(trim(environment_variable(name).value_or(""))), name};
    if (!token.text.empty()) return token;
  }
  auto path = path_variable("HF_TOKEN_PATH");
  if (!path) path = in_hub_home("token");
  // In a home that a team shares, the token may be another user's.
  if (!path || ::access(path->c_str(), R_OK) != 0) return {};
  const std::string saved =
      read_small_file(*path, 64 << 10, ErrorCode::auth, "the Hugging Face token");
  return {std::string(trim(to_plain_text(saved))), *path};
}

Url hub_endpoint() {
  return parse_endpoint(environment_variable("HF_ENDPOINT").value_or("https://huggingface.co"),
                        "HF_ENDPOINT");
}

bool is_hub_site(const Url& url) {
  return url.site() == "https://huggingface.co" || url.site() == "https://hf.co";
}

std::optional<std::string> hub_cache_root() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (auto root = path_variable(name)) return root;
  }
  return in_hub_home("hub");
}

std::optional<std::string> hub_offline_variable() {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    if (environment_variable(name))
      return is_true_for_hub(name) ? std::optional<std::string>(name) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace weightcast
