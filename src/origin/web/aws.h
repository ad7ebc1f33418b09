// AWS's settings, credentials and request signatures.
#pragma once

#include <mutex>

#include "origin/web/http_client.h"

namespace weightcast {

struct AwsKeys {
  std::string id;  // empty for unsigned requests
  std::string secret;
  std::string token;
  std::optional<std::int64_t> expires_ns;
};

using AwsSection = std::map<std::string, std::string>;

// The settings under [name] in the text of a config or credentials file. One that is indented below
// another goes by "OUTER.INNER".
std::optional<AwsSection> aws_section(std::string_view file, std::string_view name);

// From the variables, else from the profile's files. Throws Failure (auth).
struct AwsSettings {
  static AwsSettings load();

  // Empty if the profile lacks it.
  [[nodiscard]] std::string get(const std::string& name) const;
  [[nodiscard]] bool is_on(const char* variable, const std::string& name) const;
  // Empty for AWS's own. `service` is such as "s3".
  [[nodiscard]] std::optional<Url> endpoint(const std::string& service) const;
  // Where the bucket's keys begin.
  [[nodiscard]] Url bucket_url(const std::string& bucket) const;

  std::string region;
  std::string ca_file;
  std::string profile_name;
  AwsSection profile;
  AwsSection services;
};

// Trimmed, and empty if it is not set.
std::string aws_variable(const char* name);

// Finds credentials where AWS's own tools do, and renews those that expire. Thread-safe.
class AwsKeyring {
 public:
  // Throws RetryableError or Failure (auth) if a provider that is configured does not deliver.
  AwsKeys keys(const AwsSettings& settings, const WaitLimits& wait);
  // The server has refused this token as too old.
  void forget(const std::string& token);

 private:
  std::mutex mutex_;
  std::optional<AwsKeys> keys_;
  std::int64_t renew_at_ns_ = 0;
};

// Signature version 4, for a request with no body whose query is encoded and sorted already.
// libcurl's own signer gets such paths and queries wrong in the releases that distributions ship.
void sign_for_s3(HttpRequest& request, const AwsKeys& keys, const std::string& region,
                 std::int64_t now_ns);

// "amazonaws.com", or that of another partition.
std::string aws_domain(const std::string& region);
// Whether a name from a server is fit to be part of a host's.
bool is_region_name(std::string_view text);
// The Code of an error document, if it is a plain word.
std::string aws_error_code(const HttpReply& reply);

}  // namespace weightcast
