#include "origin/sources.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/fail.h"
#include "base/strings.h"
#include "net/addresses.h"
#include "origin/folder_origin.h"
#include "origin/remote.h"
#include "origin/web/aws.h"
#include "origin/web/s3.h"
#include "origin/web/web_origin.h"

namespace weightcast {
namespace {

constexpr std::string_view kWithheld = "<hidden>";

// Empty for a path.
std::string scheme_of(std::string_view source) {
  const std::size_t end = source.find("://");
  return end == std::string_view::npos || source.find('/') < end
             ? ""
             : lower_case(source.substr(0, end));
}

std::string_view after_scheme(std::string_view source) {
  return source.substr(source.find("://") + 3);
}

std::optional<std::string> hub_page(const std::string& source) {
  return scheme_of(source) == "https" ? HubAddress::of_page(source) : std::nullopt;
}

// A source whose secret stayed with the member that was given it.
class WithheldOrigin final : public Origin {
 public:
  using Origin::Origin;

  [[nodiscard]] std::size_t usual_streams() const override { return 1; }
  Catalog list(const Selection& /*selection*/, const WaitLimits& /*wait*/) override { refuse(); }
  std::unique_ptr<OriginReader> open() override { refuse(); }

 private:
  [[noreturn]] void refuse() const {
    fail_at(ErrorCode::auth, name(), "only rank 0 has the whole of this address",
            "see why rank 0 cannot read it");
  }
};

}  // namespace

bool is_url(std::string_view source) { return !scheme_of(source).empty(); }

std::string without_secrets(const std::string& source) {
  const std::string scheme = scheme_of(source);
  if (scheme.empty() || scheme == "hf") return source;
  std::string rest(after_scheme(source));
  const bool is_web = scheme != "s3" && scheme != "weightcast";
  // In a URL that does not parse, there is no telling where a login ends and a query begins.
  if (is_web && !Url::parse(source) && rest.find('?') < rest.rfind('@') &&
      rest.find('@') != std::string::npos)
    return fmt::format("{}://{}", scheme, kWithheld);
  if (const auto query = rest.find('?'); is_web && query != std::string::npos)
    rest.replace(query + 1, std::string::npos, kWithheld);
  // And a password may well hold a slash.
  const std::size_t at =
      rest.rfind('@', is_web && !Url::parse(source) ? std::string::npos : rest.find('/'));
  if (at != std::string::npos) rest.replace(0, at, kWithheld);
  return scheme + "://" + rest;
}

bool is_web_source(const std::string& source) {
  const std::string scheme = scheme_of(source);
  return scheme == "hf" || scheme == "s3" || scheme == "http" || scheme == "https";
}

bool is_hub_source(const std::string& source) {
  return scheme_of(source) == "hf" || hub_page(source);
}

std::string s3_endpoint_for(const std::string& source) {
  const auto endpoint =
      scheme_of(source) == "s3" ? AwsSettings::load().endpoint("s3") : std::nullopt;
  return endpoint ? endpoint->with("").text() : "";
}

std::string anchored(const std::string& source) {
  return scheme_of(source).empty() ? std::filesystem::absolute(source).string() : source;
}

AgentAccess::AgentAccess(const GroupOptions& group, const TransferOptions& transfer)
    : tls(group.tls), transports(Transports::of(transfer, group.peer_timeout)) {
  check_access_flags(group.no_auth, tls);
  if (tls) require_encryptable(transfer.transport);
  if (!group.no_auth)
    token = [given = group.token, file = group.token_file] { return load_token(given, file); };
}

std::shared_ptr<Origin> AgentAccess::origin(std::string name, std::string host, std::uint16_t port,
                                            std::string path) const {
  return make_remote_origin(std::move(name), std::move(path),
                            dial_agent(std::move(host), port, token, tls), true, transports);
}

HubAddress hub_address_of(const std::string& source) {
  if (const auto address = hub_page(source)) return HubAddress::parse(after_scheme(*address));
  if (scheme_of(source) != "hf")
    fail(ErrorCode::usage, "--hf-cache needs an hf:// source first",
         "give one, or give a destination instead");
  return HubAddress::parse(after_scheme(source));
}

std::shared_ptr<Origin> make_origin(const std::string& source, const AgentAccess& agents,
                                    const OriginOptions& options) {
  const std::string scheme = scheme_of(source);
  const std::string name = without_secrets(source);
  if (scheme.empty()) return make_folder_origin(source);
  if (is_hub_source(source)) return make_hub_origin(name, hub_address_of(source), options.hub);
  if (scheme == "s3") return make_s3_origin(name, options.request_payer);
  if (scheme == "weightcast") {
    const std::string_view rest = after_scheme(name);
    const std::size_t slash = std::min(rest.find('/'), rest.size());
    if (slash == 0 || slash == rest.size() || rest.starts_with(kWithheld)) {
      fail_at(ErrorCode::usage, name, "this does not name an agent and a path",
              "write it like weightcast://HOST[:PORT]/PATH");
    }
    const HostPort agent = parse_host_port(rest.substr(0, slash));
    return agents.origin(name, agent.host, agent.port.value_or(kAgentPort),
                         std::string(rest.substr(slash)));
  }
  if (scheme != "http" && scheme != "https") {
    fail_at(ErrorCode::usage, name, fmt::format("there is no kind of source called '{}'", scheme),
            scheme == "gs" ? "write s3://, and set AWS_ENDPOINT_URL=https://storage.googleapis.com"
                           : "use weightcast://, hf://, s3://, http://, https:// or a path");
  }
  if (source.find(kWithheld) != std::string::npos) return std::make_shared<WithheldOrigin>(name);
  auto url = Url::parse(source);
  if (!url || url->path.ends_with('/')) {
    fail_at(ErrorCode::usage, name, "this is not the URL of a file",
            "write it like https://HOST/PATH/NAME; HTTP cannot list a folder");
  }
  return make_http_origin(name, std::move(*url));
}

}  // namespace weightcast
