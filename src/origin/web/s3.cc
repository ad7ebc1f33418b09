#include "origin/web/s3.h"

#include <fmt/core.h>

#include <algorithm>
#include <pugixml.hpp>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "origin/web/aws.h"
#include "origin/web/web_origin.h"

namespace weightcast {
namespace {

class S3Origin final : public WebOrigin {
 public:
  S3Origin(std::string name, std::string bucket, std::string prefix)
      : WebOrigin(std::move(name)), bucket_(std::move(bucket)), prefix_(std::move(prefix)) {}

  Catalog list(const Selection& selection, const Patience& patience) override {
    HttpClient client;
    Error why_not{.code = ErrorCode::source,
                  .path = name(),
                  .cause = "there is no object under this prefix",
                  .remedy = "check the bucket and the prefix"};
    try {
      std::vector<ListedFile> files = list_objects(client, patience);
      if (!std::ranges::all_of(files,
                               [](const ListedFile& file) { return file.path.ends_with('/'); })) {
        return catalog_of(std::move(files), selection.filter(), name());
      }
    } catch (const Failure& failure) {
      // One may be allowed to read an object without being allowed to list.
      if (failure.error().code != ErrorCode::auth) throw;
      why_not = failure.error();
    }
    try {
      if (!prefix_.empty())
        return catalog_of_file(probe(client, std::string(name_of(prefix_)), patience), selection,
                               name());
    } catch (const Setback&) {
      throw;
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::cancelled) throw;
    }
    throw Failure(why_not);
  }

 private:
  // With the region that the bucket has proved to be in.
  AwsSettings settings() {
    const std::scoped_lock lock(settings_mutex_);
    if (!settings_) settings_ = AwsSettings::load();
    return *settings_;
  }

  Url bucket_url() {
    const AwsSettings now = settings();
    if (const auto own = now.endpoint("AWS_ENDPOINT_URL_S3")) return own->with("/" + bucket_);
    const std::string host = fmt::format("s3.{}.{}", now.region, aws_domain(now.region));
    // The certificate covers one more name, and no name with a dot.
    if (bucket_.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos)
      return {.scheme = "https", .host = host, .path = "/" + bucket_};
    return {.scheme = "https", .host = bucket_ + "." + host, .path = "/"};
  }

  Url url_of(const std::string& key) override {
    return bucket_url().with("/" + percent_encode(join_path(prefix_, key), true));
  }

  std::vector<ListedFile> list_objects(HttpClient& client, const Patience& patience) {
    const std::string folder = prefix_.empty() ? "" : prefix_ + "/";
    std::vector<ListedFile> files;
    for (std::string token;;) {
      const auto page = [&] {
        Url url = bucket_url();
        url.query =
            fmt::format("{}encoding-type=url&list-type=2&prefix={}",
                        token.empty() ? "" : "continuation-token=" + percent_encode(token) + "&",
                        percent_encode(folder));
        return url;
      };
      pugi::xml_document document;
      const bool parsed = document.load_string(get_document(client, page, patience).body.c_str(),
                                               pugi::parse_default | pugi::parse_ws_pcdata_single);
      const pugi::xml_node result = document.child("ListBucketResult");
      if (!parsed || result.empty()) fail_strange();
      for (const pugi::xml_node object : result.children("Contents")) {
        std::string key = object.child_value("Key");
        if (std::string_view(result.child_value("EncodingType")) == "url") {
          std::ranges::replace(key, '+', ' ');
          key = percent_decode(key);
        }
        const auto size = parse_unsigned(object.child_value("Size"));
        if (!size || !key.starts_with(folder)) fail_strange();
        key.erase(0, folder.size());
        if (key.empty()) continue;
        files.push_back(
            {key,
             {.key = key, .version = etag_version(object.child_value("ETag")), .size = *size},
             parse_time(object.child_value("LastModified"))});
      }
      require_listable(files.size(), name());
      if (!result.child("IsTruncated").text().as_bool()) return files;
      const std::string next = result.child_value("NextContinuationToken");
      if (next.empty() || std::exchange(token, next) == next) fail_strange();
    }
  }

  void authorize(HttpRequest& request, const Patience& patience) override {
    const AwsSettings now = settings();
    request.ca_file = now.ca_file;
    if (request.url.site() != bucket_url().site()) return;
    const AwsKeys keys = keyring_.keys(now, patience);
    signs_ = !keys.id.empty();
    if (signs_) sign_for_s3(request, keys, now.region, wall_time_ns());
  }

  bool learns_from(const HttpRequest& request, const HttpReply& reply) override {
    const std::string code = aws_error_code(reply);
    if (const auto token = request.headers.find("x-amz-security-token");
        token != request.headers.end() &&
        (code == "ExpiredToken" || code == "TokenRefreshRequired")) {
      keyring_.forget(token->second);
      return true;
    }
    if (reply.status != 301 && reply.status != 307 && reply.status != 400) return false;
    pugi::xml_document document;
    document.load_string(reply.body.c_str());
    std::string region = reply.header("x-amz-bucket-region");
    if (region.empty()) region = document.child("Error").child_value("Region");
    const std::scoped_lock lock(settings_mutex_);
    if (!settings_ || !is_region_name(region)) return false;
    settings_->region = region;
    return true;
  }

  Error explain(const HttpReply& reply) override {
    const std::string code = aws_error_code(reply);
    const std::string detail =
        fmt::format("(HTTP {}{}{})", reply.status, code.empty() ? "" : ", ", code);
    if (code == "NoSuchBucket")
      return make_error(ErrorCode::source, "there is no such bucket " + detail,
                        "check its name, and AWS_ENDPOINT_URL");
    if (code == "RequestTimeTooSkewed")
      return make_error(ErrorCode::auth, "this machine's clock is wrong " + detail, "set it");
    if (reply.status == 404)
      return make_error(ErrorCode::source, "there is no such object " + detail,
                        "check that nothing removes it meanwhile");
    if (reply.status != 401 && reply.status != 403 && code.find("Token") == std::string::npos) {
      return make_error(ErrorCode::source, "S3 refused the request " + detail,
                        "check AWS_REGION and AWS_ENDPOINT_URL");
    }
    if (!signs_)
      return make_error(ErrorCode::auth,
                        "access is denied, and no credentials were found " + detail,
                        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE");
    return make_error(
        ErrorCode::auth, "access is denied with these credentials " + detail,
        "check that they are right, have not expired, and may list and read the bucket");
  }

  [[noreturn]] void fail_strange() const {
    fail_at(ErrorCode::source, name(), "the server's listing is not one that S3 gives",
            "check AWS_ENDPOINT_URL and the proxy variables");
  }

  std::string bucket_;
  std::string prefix_;  // without a slash at its end
  AwsKeyring keyring_;
  std::atomic<bool> signs_ = false;
  std::mutex settings_mutex_;
  std::optional<AwsSettings> settings_;
};

}  // namespace

std::shared_ptr<Origin> make_s3_origin(const std::string& name) {
  std::string_view rest = std::string_view(name).substr(name.find("://") + 3);
  while (rest.ends_with('/')) rest.remove_suffix(1);
  const std::string bucket(rest.substr(0, rest.find('/')));
  if (bucket.empty() || bucket.starts_with('.') || percent_encode(bucket) != bucket) {
    fail(ErrorCode::usage, "an s3:// source does not start with the name of a bucket",
         "write it like s3://BUCKET/PREFIX");
  }
  return std::make_shared<S3Origin>(
      fmt::format("s3://{}", rest), bucket,
      std::string(rest.substr(std::min(bucket.size() + 1, rest.size()))));
}

}  // namespace weightcast
