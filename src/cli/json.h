// What every --json output shares.
#pragma once

#include <nlohmann/json.hpp>

#include "weightcast/weightcast.h"

namespace weightcast::cli {

using Json = nlohmann::ordered_json;

// `key` is for people. "KEY_detail" has the same in parts, for programs.
inline void add_error(Json& object, const std::optional<Error>& error,
                      const std::string& key = "error") {
  object[key] = error ? Json(error->message()) : Json();
  if (!error) return;
  object[key + "_detail"] = {{"code", to_string(error->code)},
                             {"host", printable(error->host)},
                             {"path", printable(error->path)},
                             {"cause", printable(error->cause)},
                             {"remedy", printable(error->remedy)}};
}

}  // namespace weightcast::cli
