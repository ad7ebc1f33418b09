#include "origin/web/url.h"

#include <fmt/core.h>

#include <memory>

#include "base/fail.h"
#include "base/strings.h"
#include "origin/web/libcurl.h"

namespace weightcast {
namespace {

// Each text is taken relative to the one before.
std::optional<Url> parse_in_turn(std::initializer_list<std::string> texts) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl().url(), curl().url_cleanup);
  for (const std::string& text : texts) {
    std::string without_spaces;
    for (const char c : text) without_spaces += c == ' ' ? "%20" : std::string(1, c);
    if (text.find('\0') != std::string::npos ||
        curl().url_set(url.get(), CURLUPART_URL, without_spaces.c_str(), 0) != CURLUE_OK)
      return std::nullopt;
  }
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* text = nullptr;
    curl().url_get(url.get(), which, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl().free);
    return std::string(text == nullptr ? "" : text);
  };
  Url parsed{.scheme = part(CURLUPART_SCHEME),
             .login = part(CURLUPART_USER) + ":" + part(CURLUPART_PASSWORD),
             .host = lower_case(part(CURLUPART_HOST)),
             .port = part(CURLUPART_PORT, CURLU_NO_DEFAULT_PORT),
             .path = part(CURLUPART_PATH),
             .query = part(CURLUPART_QUERY)};
  if (parsed.login == ":") parsed.login.clear();
  if (parsed.scheme != "http" && parsed.scheme != "https") return std::nullopt;
  return parsed;
}

}  // namespace

std::optional<Url> Url::parse(const std::string& text) { return parse_in_turn({text}); }

std::optional<Url> Url::resolve(const std::string& reference) const {
  return parse_in_turn({text(), reference});
}

void Url::require_as_safe(const Url& next) const {
  if (scheme == "https" && next.scheme != "https")
    fail_at(ErrorCode::source, site(), fmt::format("it redirects to {}, without TLS", next.site()),
            "give that address yourself if you trust the way there");
}

Url Url::with(std::string_view more, std::string new_query) const {
  Url url = *this;
  while (url.path.ends_with('/')) url.path.pop_back();
  url.path += more;
  url.query = std::move(new_query);
  return url;
}

Url parse_endpoint(const std::string& text, std::string_view what) {
  auto url = Url::parse(std::string(trim(text)));
  if (!url)
    fail(ErrorCode::source, fmt::format("{} is not an http or https URL", what),
         "write it like https://HOST[:PORT]");
  return std::move(*url);
}

std::string percent_encode(std::string_view text, bool is_path) {
  std::string encoded;
  for (const char c : text) {
    const bool plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                       std::string_view("-._~").find(c) != std::string_view::npos ||
                       (is_path && c == '/');
    encoded += plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  if (text.empty()) return {};
  int size = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl().easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size),
      curl().free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(size)};
}

}  // namespace weightcast
