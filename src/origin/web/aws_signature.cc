#include <fmt/chrono.h>

#include "base/checksums.h"
#include "base/strings.h"
#include "origin/web/aws.h"

namespace weightcast {

void sign_for_s3(HttpRequest& request, const AwsKeys& keys, const std::string& region,
                 std::int64_t now_ns) {
  const std::string time = fmt::format(
      "{:%Y%m%dT%H%M%SZ}", fmt::gmtime(static_cast<std::time_t>(now_ns / 1'000'000'000)));
  const std::string no_body = sha256_hex("");
  request.headers["host"] = request.url.authority();
  request.headers["x-amz-content-sha256"] = no_body;
  request.headers["x-amz-date"] = time;
  if (!keys.token.empty()) request.headers["x-amz-security-token"] = keys.token;

  std::string lines;
  std::string names;
  for (const auto& [name, value] : request.headers) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, request.url.path, request.url.query,
                  lines, names, no_body);
  const std::string scope = fmt::format("{}/{}/s3/aws4_request", time.substr(0, 8), region);
  std::string key = "AWS4" + keys.secret;
  for (const std::string_view part : split(scope, '/')) key = hmac_sha256(key, part);
  const std::string signature = hmac_sha256(
      key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256_hex(canonical)));
  request.headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", keys.id,
                  scope, names, to_hex(signature));
}

}  // namespace weightcast
