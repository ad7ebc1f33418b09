#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <pugixml.hpp>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "net/addresses.h"
#include "net/child.h"
#include "origin/web/aws.h"

namespace weightcast {
namespace {

constexpr std::int64_t kRenewAheadNs = std::int64_t{300} * 1'000'000'000;
constexpr std::size_t kLongestToken = 1 << 20;
// Off EC2 nothing answers there, and every unsigned pull has to wait for this.
constexpr Seconds kTimeToFindInstanceRole{1};

std::string secret_in(const std::string& path) {
  return std::string(trim(read_small_file(path, kLongestToken, ErrorCode::auth, "the AWS token")));
}

HttpReply ask_provider(const HttpRequest& request, std::string_view provider,
                       const WaitLimits& wait) {
  HttpReply reply = HttpClient().send(request, wait);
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

AwsKeys keys_in(const std::string& document, const char* name_of_token) {
  const auto json = nlohmann::json::parse(document, nullptr, false);
  const auto text = [&](const char* key) {
    return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
  };
  return {text("AccessKeyId"), text("SecretAccessKey"), text(name_of_token),
          parse_time(text("Expiration"))};
}

AwsKeys keys_in_json(const HttpReply& reply, const Url& from) {
  return require_whole(keys_in(reply.body, "Token"), from);
}

AwsKeys web_identity_keys(const AwsSettings& settings, const std::string& token_file,
                          const WaitLimits& wait) {
  const Url own{.scheme = "https",
                .host = fmt::format("sts.{}.{}", settings.region, aws_domain(settings.region)),
                .path = "/"};
  const HttpRequest request{
      .url = settings.endpoint("sts").value_or(own),
      .method = "POST",
      .body = fmt::format(
          "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}&"
          "WebIdentityToken={}",
          percent_encode(aws_variable("AWS_ROLE_ARN")),
          percent_encode(environment_variable("AWS_ROLE_SESSION_NAME").value_or("weightcast")),
          percent_encode(secret_in(token_file))),
      .ca_file = settings.ca_file};
  pugi::xml_document document;
  document.load_string(ask_provider(request, "STS", wait).body.c_str());
  const auto found =
      document.document_element().child("AssumeRoleWithWebIdentityResult").child("Credentials");
  return require_whole(
      {found.child_value("AccessKeyId"), found.child_value("SecretAccessKey"),
       found.child_value("SessionToken"), parse_time(found.child_value("Expiration"))},
      request.url);
}

AwsKeys container_keys(const std::string& address, const WaitLimits& wait) {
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
          file ? secret_in(*file) : aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN");
      !token.empty())
    request.headers["authorization"] = token;
  return keys_in_json(ask_provider(request, "the container's agent", wait), request.url);
}

AwsKeys instance_keys(const WaitLimits& usual) {
  const WaitLimits wait{kTimeToFindInstanceRole, usual.watchdog, usual.check};
  const Url service = parse_endpoint(
      environment_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").value_or("http://169.254.169.254"),
      "AWS_EC2_METADATA_SERVICE_ENDPOINT");
  const HttpReply session =
      HttpClient().send({.url = service.with("/latest/api/token"),
                         .method = "PUT",
                         .headers = {{"x-aws-ec2-metadata-token-ttl-seconds", "60"}},
                         .direct = true},
                        wait);
  HttpRequest request{.url = service.with("/latest/meta-data/iam/security-credentials/"),
                      .direct = true};
  if (session.succeeded()) request.headers["x-aws-ec2-metadata-token"] = trim(session.body);
  request.url.path += percent_encode(trim(ask_provider(request, "the instance", wait).body));
  return keys_in_json(ask_provider(request, "the instance", wait), request.url);
}

// Roles, SSO and helper programs are left to the user's own tool, which also keeps their caches.
AwsKeys keys_from_aws_command(const AwsSettings& settings, const std::string& because,
                              const WaitLimits& wait) {
  // A login may have to be renewed over the network, or confirmed on another device.
  constexpr Seconds kLeastTimeForCommand{60};
  const auto refuse = [&](const std::string& what, const std::string& remedy) {
    fail(ErrorCode::auth,
         fmt::format("the AWS profile '{}' uses {}, and 'aws configure export-credentials' {}",
                     settings.profile_name, because, what),
         remedy);
  };
  const char* const install =
      "install version 2.9 or later of the AWS CLI, or set "
      "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
  const Fd output(::memfd_create("aws", MFD_CLOEXEC));
  if (!output) fail_system(ErrorCode::auth, errno, "run the aws command", "");
  std::optional<Child> child;
  try {
    child.emplace(std::vector<std::string>{"aws", "configure", "export-credentials"}, output);
  } catch (const Failure& failure) {
    if (failure.error().code != ErrorCode::usage) throw;
    refuse("is needed for that: " + failure.error().cause, install);
    throw;
  }
  child->close_input();
  const Seconds limit = std::max(wait.silence, kLeastTimeForCommand);
  for (const Clock::time_point began = Clock::now(); !child->poll();) {
    if (Clock::now() - began > limit)
      refuse(fmt::format("did not end within {:g} s", limit.count()), "run it by hand to see why");
    wait.sleep_until(Clock::now() + std::chrono::milliseconds(5));
  }
  AwsKeys keys = keys_in(read_small_file(fmt::format("/proc/self/fd/{}", output.get()),
                                         kLongestToken, ErrorCode::auth, "the AWS credentials"),
                         "SessionToken");
  if (keys.id.empty() || keys.secret.empty()) {
    const std::string said = child->last_words();
    const bool too_old = said.find("Invalid choice") != std::string::npos ||
                         said.find("wizard") != std::string::npos;
    refuse(too_old ? "is unknown to this aws" : "gave no credentials: " + said,
           too_old ? install : "run it by hand to see why; with SSO, run 'aws sso login'");
  }
  return keys;
}

AwsKeys find_keys(const AwsSettings& settings, bool had_keys, const WaitLimits& wait) {
  const auto first_set = [&](std::initializer_list<const char*> names) -> std::string {
    const auto* found =
        std::ranges::find_if(names, [&](const char* name) { return !settings.get(name).empty(); });
    return found == names.end() ? "" : *found;
  };
  AwsKeys keys{aws_variable("AWS_ACCESS_KEY_ID"), aws_variable("AWS_SECRET_ACCESS_KEY"),
               aws_variable("AWS_SESSION_TOKEN")};
  if (keys.id.empty()) {
    if (const std::string way = first_set({"role_arn", "sso_account_id"}); !way.empty())
      return keys_from_aws_command(settings, way, wait);
    if (const auto file = environment_variable("AWS_WEB_IDENTITY_TOKEN_FILE"))
      return web_identity_keys(settings, *file, wait);
    keys = {settings.get("aws_access_key_id"), settings.get("aws_secret_access_key"),
            settings.get("aws_session_token")};
  }
  if (!keys.id.empty() && keys.secret.empty())
    fail(ErrorCode::auth, "there is an AWS access key without its secret",
         "set AWS_SECRET_ACCESS_KEY");
  if (!keys.id.empty()) return keys;
  if (const std::string way =
          first_set({"credential_process", "sso_session", "sso_start_url", "login_session"});
      !way.empty()) {
    return keys_from_aws_command(settings, way, wait);
  }
  if (const auto path = environment_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"))
    return container_keys("http://169.254.170.2" + *path, wait);
  if (const auto address = environment_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
    return container_keys(*address, wait);
  if (lower_case(aws_variable("AWS_EC2_METADATA_DISABLED")) == "true") return {};
  try {
    return instance_keys(wait);
  } catch (const Failure& failure) {
    if (had_keys || failure.error().code == ErrorCode::cancelled) throw;
    return {};
  }
}

}  // namespace

AwsKeys AwsKeyring::keys(const AwsSettings& settings, const WaitLimits& wait) {
  const std::scoped_lock lock(mutex_);
  const std::int64_t now = wall_time_ns();
  if (keys_ && now < renew_at_ns_) return *keys_;
  try {
    keys_ = find_keys(settings, keys_ && !keys_->id.empty(), wait);
  } catch (const RetryableError&) {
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
