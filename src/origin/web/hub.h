// The Hugging Face Hub as a pull's source, for which the user's own cache may stand in.
#pragma once

#include "origin/origin.h"
#include "origin/web/hub_address.h"

namespace weightcast {

struct HubUse {
  std::optional<std::string> cache;  // under --hf-cache: its folder, or empty for the user's own
  bool alone = true;                 // no other member could be asked to reach the Hub
};

std::shared_ptr<Origin> make_hub_origin(std::string name, HubAddress address, HubUse use);

// The same files as the repository's folder in the cache holds them. `hub` must be the origin that
// has listed the catalog's first replica.
Catalog as_hub_cache(const Catalog& catalog, const Origin& hub);

}  // namespace weightcast
