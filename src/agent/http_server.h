// Boost.Beast's HTTP, on a thread that blocks. Beast stays behind this header.
#pragma once

#include <map>
#include <string>

#include "net/channel.h"

namespace weightcast {

struct WebRequest {
  std::string method;
  std::string path;  // without the query
  std::string body;
  std::string query;
  std::map<std::string, std::string> headers;  // by name, in lower case

  // Empty if there is none.
  [[nodiscard]] std::string header(const std::string& name) const;
};

struct WebResponse {
  unsigned status = 200;
  std::string type = "application/json";
  std::map<std::string, std::string> headers;
  std::string body;
  // In place of `body`: so many bytes, which `produce` hands to its argument piece by piece.
  std::uint64_t length = 0;
  std::function<void(const std::function<void(std::span<const char>)>&)> produce;
};

// Answers one caller until it is done. `heard` is what has been read from it already. Throws
// Failure if the connection breaks or falls silent.
void serve_http(const Channel& channel, std::string_view heard, const WaitLimits& wait,
                const std::function<WebResponse(const WebRequest&)>& answer);

}  // namespace weightcast
