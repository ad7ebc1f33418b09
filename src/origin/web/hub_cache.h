// The layout of the cache that Hugging Face's clients read.
#pragma once

#include "origin/web/hub.h"

namespace weightcast {

// The same files as a repository's folder in the cache holds them: blobs, a snapshot of links, and
// a ref. The catalog's first replica must be the Hub's.
Catalog as_hub_cache(const Catalog& catalog, const HubAddress& address, const std::string& origin);

}  // namespace weightcast
