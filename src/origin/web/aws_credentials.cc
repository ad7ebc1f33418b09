#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "net/addresses.h"
#include "origin/web/aws.h"

namespace weightcast {
namespace {

constexpr std::int64_t kRenewAheadNs = std::int64_t{300} * 1'000'000'000;
constexpr std::size_t kLongestSettingsFile = 1 << 20;
// Off EC2 nothing answers there, and every unsigned pull has to wait for this.
constexpr Seconds kTimeToFindInstanceRole{1};

std::string variable(const char* name) {
  return std::string(trim(environment_variable(name).value_or("")));
}

std::string secret_in(const std::string& path) {
  return std::string(
      trim(read_small_file(path, kLongestSettingsFile, ErrorCode::auth, "the AWS token")));
}

// False if the file has no such section.
bool read_section(const char* path_variable, const char* usual_name, const std::string& section,
                  std::map<std::string, std::string>& values) {
  const std::string path =
      environment_variable(path_variable).value_or(variable("HOME") + "/.aws/" + usual_name);
  if (::access(path.c_str(), F_OK) != 0) return false;
  const auto found = aws_section(
      read_small_file(path, kLongestSettingsFile, ErrorCode::auth, "the AWS settings"), section);
  if (!found) return false;
  for (const auto& [name, value] : *found) values[name] = value;
  return true;
}

HttpReply ask_provider(const HttpRequest& request, std::string_view provider,
                       const Patience& patience) {
  HttpReply reply = HttpClient().send(request, patience);
  if (reply.succeeded()) return reply;
  const std::string code = aws_error_code(reply);
  const Error error{.code = ErrorCode::auth,
                    .path = request.url.site(),
                    .cause = fmt::format("{} gives no credentials (HTTP {}{}{})", provider,
                                         reply.status, code.empty() ? "" : ", ", code),
                    .remedy = "check the role of this pod or machine"};
  throw_if_passing(reply, error);
  throw Failure(error);
}

AwsKeys require_whole(AwsKeys keys, const Url& from) {
  if (keys.id.empty() || keys.secret.empty())
    fail_at(ErrorCode::auth, from.site(), "the reply holds no credentials",
            "check the role of this pod or machine");
  return keys;
}

AwsKeys keys_in_json(const HttpReply& reply, const Url& from) {
  const auto json = nlohmann::json::parse(reply.body, nullptr, false);
  const auto text = [&](const char* key) {
    return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
  };
  return require_whole(
      {text("AccessKeyId"), text("SecretAccessKey"), text("Token"), parse_time(text("Expiration"))},
      from);
}

AwsKeys web_identity_keys(const AwsSettings& settings, const std::string& token_file,
                          const Patience& patience) {
  const Url own{.scheme = "https",
                .host = fmt::format("sts.{}.{}", settings.region, aws_domain(settings.region)),
                .path = "/"};
  const HttpRequest request{
      .url = settings.endpoint("AWS_ENDPOINT_URL_STS").value_or(own),
      .method = "POST",
      .body = fmt::format(
          "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}&"
          "WebIdentityToken={}",
          percent_encode(variable("AWS_ROLE_ARN")),
          percent_encode(environment_variable("AWS_ROLE_SESSION_NAME").value_or("weightcast")),
          percent_encode(secret_in(token_file))),
      .ca_file = settings.ca_file};
  pugi::xml_document document;
  document.load_string(ask_provider(request, "STS", patience).body.c_str());
  const auto found =
      document.document_element().child("AssumeRoleWithWebIdentityResult").child("Credentials");
  return require_whole(
      {found.child_value("AccessKeyId"), found.child_value("SecretAccessKey"),
       found.child_value("SessionToken"), parse_time(found.child_value("Expiration"))},
      request.url);
}

AwsKeys container_keys(const std::string& address, const Patience& patience) {
  HttpRequest request{.url = parse_endpoint(address, "the container's credentials URI"),
                      .direct = true};
  const std::string& host = request.url.host;
  // The token would otherwise cross a network in the clear.
  if (request.url.scheme != "https" && !in_subnet({.ip = "127.0.0.0", .prefix_bits = 8}, host) &&
      std::ranges::count(std::array<std::string_view, 5>{"localhost", "[::1]", "169.254.170.2",
                                                         "169.254.170.23", "[fd00:ec2::23]"},
                         host) == 0) {
    fail_at(ErrorCode::auth, request.url.site(),
            "AWS_CONTAINER_CREDENTIALS_FULL_URI leads off this machine without TLS",
            "use https, or a local address");
  }
  const auto file = environment_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  if (const std::string token =
          file ? secret_in(*file) : variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
      !token.empty())
    request.headers["authorization"] = token;
  return keys_in_json(ask_provider(request, "the container's agent", patience), request.url);
}

AwsKeys instance_keys(const Patience& usual) {
  const Patience patience{kTimeToFindInstanceRole, usual.activity, usual.check};
  const Url service = parse_endpoint(
      environment_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").value_or("http://169.254.169.254"),
      "AWS_EC2_METADATA_SERVICE_ENDPOINT");
  const HttpReply session =
      HttpClient().send({.url = service.with("/latest/api/token"),
                         .method = "PUT",
                         .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "60"}},
                         .direct = true},
                        patience);
  HttpRequest request{.url = service.with("/latest/meta-data/iam/security-credentials/"),
                      .direct = true};
  if (session.succeeded()) request.headers["x-aws-ec2-metadata-token"] = trim(session.body);
  request.url.path += percent_encode(trim(ask_provider(request, "the instance", patience).body));
  return keys_in_json(ask_provider(request, "the instance", patience), request.url);
}

AwsKeys find_keys(const AwsSettings& settings, bool had_keys, const Patience& patience) {
  const auto setting = [&](const char* name) {
    return settings.profile.contains(name) ? settings.profile.at(name) : "";
  };
  AwsKeys keys{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
               variable("AWS_SESSION_TOKEN")};
  if (const auto file = environment_variable("AWS_WEB_IDENTITY_TOKEN_FILE");
      file && keys.id.empty())
    return web_identity_keys(settings, *file, patience);
  if (keys.id.empty())
    keys = {setting("aws_access_key_id"), setting("aws_secret_access_key"),
            setting("aws_session_token")};
  if (!keys.id.empty() && keys.secret.empty())
    fail(ErrorCode::auth, "there is an AWS access key without its secret",
         "set AWS_SECRET_ACCESS_KEY");
  if (!keys.id.empty()) return keys;
  for (const char* other : {"role_arn", "sso_session", "sso_start_url", "credential_process"}) {
    if (setting(other).empty()) continue;
    fail(ErrorCode::auth, fmt::format("the AWS profile uses {}, which weightcast does not", other),
         "first run: eval \"$(aws configure export-credentials --format env)\"");
  }
  if (const auto path = environment_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"))
    return container_keys("http://169.254.170.2" + *path, patience);
  if (const auto address = environment_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
    return container_keys(*address, patience);
  if (lower_case(variable("AWS_EC2_METADATA_DISABLED")) == "true") return {};
  try {
    return instance_keys(patience);
  } catch (const Failure& failure) {
    if (had_keys || failure.error().code == ErrorCode::cancelled) throw;
    return {};
  }
}

}  // namespace

// Indented lines belong to a setting that we do not use.
std::optional<std::map<std::string, std::string>> aws_section(std::string_view file,
                                                              std::string_view name) {
  const std::string text = to_plain_text(file);
  std::map<std::string, std::string> values;
  bool found = false;
  bool inside = false;
  bool nested = false;
  for (const std::string_view raw : split(text, '\n')) {
    const std::string_view line = trim(raw);
    const std::size_t equals = line.find('=');
    if (line.starts_with('[')) {
      inside = trim(line.substr(1, line.find(']') - 1)) == name;
      found = found || inside;
      nested = false;
    } else if (inside && equals != std::string_view::npos &&
               (!nested || raw.front() == line.front())) {
      const std::string_view value = trim(line.substr(equals + 1));
      values[lower_case(trim(line.substr(0, equals)))] = value;
      nested = value.empty();
    }
  }
  return found ? std::optional(values) : std::nullopt;
}

AwsSettings AwsSettings::load() {
  AwsSettings settings;
  const std::string name = environment_variable("AWS_PROFILE").value_or("default");
  const bool configured = read_section(
      "AWS_CONFIG_FILE", "config", name == "default" ? name : "profile " + name, settings.profile);
  if (!read_section("AWS_SHARED_CREDENTIALS_FILE", "credentials", name, settings.profile) &&
      !configured && name != "default" && variable("AWS_ACCESS_KEY_ID").empty()) {
    fail(ErrorCode::auth, fmt::format("there is no AWS profile called '{}'", name),
         "check AWS_PROFILE and ~/.aws/credentials");
  }
  for (const std::string& region : {variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"),
                                    settings.profile["region"], std::string("us-east-1")}) {
    if (settings.region.empty()) settings.region = region;
  }
  if (!is_region_name(settings.region))
    fail(ErrorCode::auth, fmt::format("'{}' is not the name of a region", settings.region),
         "check AWS_REGION");
  settings.ca_file = environment_variable("AWS_CA_BUNDLE").value_or(settings.profile["ca_bundle"]);
  return settings;
}

std::optional<Url> AwsSettings::endpoint(const char* service_variable) const {
  for (const char* name : {service_variable, "AWS_ENDPOINT_URL"}) {
    if (const auto text = environment_variable(name)) return parse_endpoint(*text, name);
  }
  const auto found = profile.find("endpoint_url");
  return found == profile.end()
             ? std::nullopt
             : std::optional(parse_endpoint(found->second, "the profile's endpoint_url"));
}

AwsKeys AwsKeyring::keys(const AwsSettings& settings, const Patience& patience) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t now = wall_time_ns();
  if (keys_ && now < renew_at_ns_) return *keys_;
  try {
    keys_ = find_keys(settings, keys_ && !keys_->id.empty(), patience);
  } catch (const Setback&) {
    if (!keys_ || now >= keys_->expires_ns.value_or(0)) throw;
  }
  const std::int64_t expires = keys_->expires_ns.value_or(INT64_MAX);
  renew_at_ns_ = expires - std::min(kRenewAheadNs, (expires - now) / 2);
  return *keys_;
}

void AwsKeyring::forget(const std::string& token) {
  const std::scoped_lock lock(mutex_);
  if (keys_ && keys_->token == token) renew_at_ns_ = 0;
}

std::string aws_domain(const std::string& region) {
  return region.starts_with("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

bool is_region_name(std::string_view text) {
  return !text.empty() && percent_encode(text) == text &&
         text.find_first_of(".~") == std::string_view::npos;
}

std::string aws_error_code(const HttpReply& reply) {
  pugi::xml_document document;
  document.load_string(reply.body.c_str());
  const std::string code = document.select_node("//Error/Code").node().child_value();
  const bool is_word =
      code.size() < 64 &&
      std::ranges::all_of(lower_case(code), [](char c) { return c >= 'a' && c <= 'z'; });
  return is_word ? code : "";
}

}  // namespace weightcast
