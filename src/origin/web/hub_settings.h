// The variables and files of Hugging Face's client, read as it reads them.
#pragma once

#include <optional>
#include <string>

#include "origin/web/url.h"

namespace weightcast {

struct HubToken {
  std::string text;   // empty if there is none
  std::string place;  // the variable or the file that holds it
};

// Both throw Failure.
HubToken hub_token();
Url hub_endpoint();

// Whether this is Hugging Face's own site, and no mirror.
bool is_hub_site(const Url& url);
std::optional<std::string> hub_cache_root();
// The variable that makes the cache come before the Hub, if one is set.
std::optional<std::string> hub_offline_variable();

}  // namespace weightcast
