// libcurl, behind blocking calls that a WaitLimits can end.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "base/pinned.h"
#include "origin/retry.h"
#include "origin/web/url.h"

namespace weightcast {

using Headers = std::map<std::string, std::string>;  // by name, in lower case

struct HttpRequest {
  Url url;
  std::string method = "GET";
  Headers headers;
  std::string body;
  bool direct = false;      // never through a proxy
  bool takes_gzip = false;  // as it is: nothing is unpacked
  std::string ca_file;      // in place of the one that the usual variables name
};

struct HttpReply {
  long status = 0;
  Headers headers;
  std::string body;  // unless a BodySink took it

  // Empty if there is none.
  [[nodiscard]] std::string header(const std::string& name) const;
  [[nodiscard]] bool succeeded() const { return status >= 200 && status < 300; }
};

// Takes the body of a successful reply as it arrives. Either may throw.
struct BodySink {
  std::function<void(const HttpReply&)> begin;
  std::function<bool(std::span<const char>)> take;  // false if it wants no more
};

// Keeps its connections open between requests. One thread at a time may use it.
class HttpClient : Pinned {
 public:
  HttpClient();
  ~HttpClient();

  // One request, with no redirect followed. Throws RetryableError if no whole reply comes, and
  // Failure (source) if TLS refuses the server. Errors name the site, and never the rest of the
  // URL.
  HttpReply send(const HttpRequest& request, const WaitLimits& wait,
                 const BodySink* sink = nullptr);

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

// Throws RetryableError, with `error`, if this status may pass.
void throw_if_passing(const HttpReply& reply, Error error);

// In nanoseconds since the Unix epoch, of an HTTP date or an ISO 8601 time.
std::optional<std::int64_t> parse_time(const std::string& text);

}  // namespace weightcast
