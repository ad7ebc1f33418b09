#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weightcast {

// An http or https URL, as libcurl reads it. The parts stay percent-encoded.
struct Url {
  std::string scheme;
  std::string login;  // USER:PASSWORD, a secret
  std::string host;
  std::string port;  // empty for the scheme's own
  std::string path;
  std::string query;  // may be a secret, as in a presigned URL

  static std::optional<Url> parse(const std::string& text);
  // Where a Location or Link header leads from here. The login stays behind.
  [[nodiscard]] std::optional<Url> resolve(const std::string& reference) const;
  // Throws Failure (source) if going from here to there would give up TLS.
  void require_as_safe(const Url& next) const;

  // Without the brackets of an IPv6 address.
  [[nodiscard]] std::string bare_host() const {
    return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  }
  [[nodiscard]] std::string authority() const { return port.empty() ? host : host + ":" + port; }
  // Credentials for one site go to no other.
  [[nodiscard]] std::string site() const { return scheme + "://" + authority(); }
  // Without the login.
  [[nodiscard]] std::string text() const {
    return site() + path + (query.empty() ? "" : "?" + query);
  }
  // With `more`, which is encoded already, at the end of the path.
  [[nodiscard]] Url with(std::string_view more, std::string new_query = {}) const;
};

// The URL in a variable or a setting, which `what` names. Throws Failure (source).
Url parse_endpoint(const std::string& text, std::string_view what);

// All but letters, digits and "-._~". With `is_path`, slashes stay too.
std::string percent_encode(std::string_view text, bool is_path = false);
std::string percent_decode(std::string_view text);

}  // namespace weightcast
