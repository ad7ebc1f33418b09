// What every --json output shares.
#pragma once

#include <nlohmann/json.hpp>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

using Json = nlohmann::ordered_json;

inline void add_provenance(Json& object, const Provenance& provenance) {
  object["bytes_from_origin"] = provenance.origin;
  object["bytes_from_peers"] = provenance.peers;
  object["bytes_from_cache"] = provenance.cache;
}

// `key` is for people. "KEY_detail" has the same in parts, for programs.
inline void add_error(Json& object, const std::optional<Error>& error,
                      const std::string& key = "error") {
  object[key] = error ? Json(error->message()) : Json();
  if (!error) return;
  for (const auto& [name, text] : error->details()) object[key + "_detail"][name] = text;
}

}  // namespace weightcast::cli
