#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "origin/web/aws.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestSettingsFile = 1 << 20;

// Empty if there is no such file.
std::string read_settings(const char* variable, const char* usual_path) {
  const std::string path = path_variable(variable).value_or(expand_path(usual_path));
  if (::access(path.c_str(), F_OK) != 0) return {};
  return read_small_file(path, kLongestSettingsFile, ErrorCode::auth, "the AWS settings");
}

// [profile  "my name"] is "profile my name".
std::string section_name(std::string_view line) {
  std::string name(trim(line.substr(1, line.find(']') - 1)));
  std::erase_if(name, [](char c) { return c == '"' || c == '\''; });
  const std::size_t gap = name.find_first_of(" \t");
  if (gap == std::string::npos) return name;
  return fmt::format("{} {}", name.substr(0, gap), trim(std::string_view(name).substr(gap)));
}

bool is_dns_label(std::string_view name) {
  return name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

bool is_ip_address(const std::string& host) {
  return host.starts_with('[') || host.find_first_not_of("0123456789.") == std::string::npos;
}

}  // namespace

std::string aws_variable(const char* name) {
  return std::string(trim(environment_variable(name).value_or("")));
}

std::optional<AwsSection> aws_section(std::string_view file, std::string_view name) {
  const std::string text = to_plain_text(file);
  AwsSection values;
  bool found = false;
  bool inside = false;
  std::string outer;  // the setting with no value that the lines are indented below
  std::size_t outer_indent = 0;
  for (const std::string_view raw : split(text, '\n')) {
    const std::string_view line = trim(raw);
    const std::size_t sign = line.find_first_of("=:");
    const std::size_t indent = raw.find_first_not_of(" \t");
    if (line.starts_with('[')) {
      inside = section_name(line) == name;
      found = found || inside;
      outer.clear();
    }
    if (!inside || sign == std::string_view::npos || line.find_first_of("[#;") == 0) continue;
    const std::string key = lower_case(trim(line.substr(0, sign)));
    const std::string_view value = trim(line.substr(sign + 1));
    if (!outer.empty() && indent > outer_indent) {
      values[fmt::format("{}.{}", outer, key)] = value;
    } else {
      values[key] = value;
      outer = value.empty() ? key : "";
      outer_indent = indent;
    }
  }
  return found ? std::optional(values) : std::nullopt;
}

AwsSettings AwsSettings::load() {
  AwsSettings settings;
  const std::string name = settings.profile_name =
      environment_variable("AWS_PROFILE")
          .value_or(environment_variable("AWS_DEFAULT_PROFILE").value_or("default"));
  const std::string config = read_settings("AWS_CONFIG_FILE", "~/.aws/config");
  bool found = false;
  for (const auto& section :
       {name == "default" ? aws_section(config, name) : std::nullopt,
        aws_section(config, "profile " + name),
        aws_section(read_settings("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"), name)}) {
    found = found || section;
    for (const auto& [key, value] : section.value_or(AwsSection())) settings.profile[key] = value;
  }
  if (!found && name != "default" && aws_variable("AWS_ACCESS_KEY_ID").empty()) {
    fail(ErrorCode::auth, fmt::format("there is no AWS profile called '{}'", name),
         "check AWS_PROFILE and ~/.aws/credentials");
  }
  if (const std::string services = settings.get("services"); !services.empty()) {
    const auto section = aws_section(config, "services " + services);
    if (!section) {
      fail(ErrorCode::auth,
           fmt::format("the AWS profile '{}' names [services {}], which its file lacks", name,
                       services),
           "add that section to ~/.aws/config, or remove the line");
    }
    settings.services = *section;
  }
  for (const std::string& region : {aws_variable("AWS_REGION"), aws_variable("AWS_DEFAULT_REGION"),
                                    settings.get("region"), std::string("us-east-1")}) {
    if (settings.region.empty()) settings.region = region;
  }
  if (!is_region_name(settings.region))
    fail(ErrorCode::auth, fmt::format("'{}' is not the name of a region", settings.region),
         "check AWS_REGION and the profile's region; a comment needs a line of its own");
  settings.ca_file = environment_variable("AWS_CA_BUNDLE").value_or(settings.get("ca_bundle"));
  return settings;
}

std::string AwsSettings::get(const std::string& name) const {
  const auto found = profile.find(name);
  return found == profile.end() ? "" : found->second;
}

bool AwsSettings::is_on(const char* variable, const std::string& name) const {
  return lower_case(environment_variable(variable).value_or(get(name))) == "true";
}

std::optional<Url> AwsSettings::endpoint(const std::string& service) const {
  if (is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls"))
    return std::nullopt;
  for (const char* name :
       {service == "s3" ? "AWS_ENDPOINT_URL_S3" : "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}) {
    if (const auto text = environment_variable(name)) return parse_endpoint(*text, name);
  }
  if (const auto own = services.find(service + ".endpoint_url"); own != services.end())
    return parse_endpoint(own->second, "the endpoint_url of the profile's services");
  if (get("endpoint_url").empty()) return std::nullopt;
  return parse_endpoint(get("endpoint_url"), "the profile's endpoint_url");
}

Url AwsSettings::bucket_url(const std::string& bucket) const {
  const std::string style = get("s3.addressing_style");
  const auto own = endpoint("s3");
  Url url = own.value_or(Url{.scheme = "https"});
  if (!own) {
    const bool both_stacks = is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint") ||
                             lower_case(get("s3.use_dualstack_endpoint")) == "true";
    const char* const stack = both_stacks ? ".dualstack" : "";
    const char* const fips = is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint") ? "-fips" : "";
    url.host = lower_case(get("s3.use_accelerate_endpoint")) == "true"
                   ? fmt::format("s3-accelerate{}.{}", stack, aws_domain(region))
                   : fmt::format("s3{}{}.{}.{}", fips, stack, region, aws_domain(region));
  }
  // A certificate covers one more name, and no name with a dot.
  const bool fits_host = url.scheme == "https"
                             ? is_dns_label(bucket)
                             : std::ranges::all_of(split(bucket, '.'), is_dns_label);
  if ((own ? style != "virtual" : style == "path") || !fits_host || is_ip_address(url.host))
    return url.with("/" + bucket);
  url.host = bucket + "." + url.host;
  return url.with("/");
}

std::string aws_domain(const std::string& region) {
  constexpr auto kPartitions =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"cn-", "amazonaws.com.cn"},
                                                                    {"eusc-", "amazonaws.eu"},
                                                                    {"us-iso-", "c2s.ic.gov"},
                                                                    {"us-isob-", "sc2s.sgov.gov"}});
  for (const auto& [prefix, domain] : kPartitions) {
    if (region.starts_with(prefix)) return std::string(domain);
  }
  return "amazonaws.com";
}

bool is_region_name(std::string_view text) {
  return !text.empty() && percent_encode(text) == text &&
         text.find_first_of(".~") == std::string_view::npos;
}

}  // namespace weightcast
