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

// Empty parts and "." are dropped, as `aws s3 cp` drops them.
std::string path_for_key(std::string_view key) {
  std::string path;
  for (const std::string_view name : split(key, '/')) {
    if (name != ".") path = join_path(path, name);
  }
  return key.ends_with('/') && !path.empty() ? path + "/" : path;
}

std::string key_in(pugi::xml_node result, const char* text) {
  std::string key = text;
  if (std::string_view(result.child_value("EncodingType")) != "url") return key;
  std::ranges::replace(key, '+', ' ');
  return percent_decode(key);
}

// Where a listing goes on. Some stores have only the first ListObjects, which goes by a key.
struct ListingPosition {
  bool by_marker = false;
  std::string next;

  bool operator==(const ListingPosition&) const = default;

  // Sorted, for the signature.
  [[nodiscard]] std::string query(const std::string& prefix) const {
    const auto item = [&](const char* name) {
      return next.empty() ? "" : fmt::format("{}={}&", name, percent_encode(next));
    };
    return (by_marker ? "encoding-type=url&" + item("marker")
                      : item("continuation-token") + "encoding-type=url&list-type=2&") +
           "prefix=" + percent_encode(prefix);
  }
};

class S3Origin final : public WebOrigin {
 public:
  S3Origin(std::string name, std::string bucket, std::string prefix, bool pays)
      : WebOrigin(std::move(name)),
        bucket_(std::move(bucket)),
        prefix_(std::move(prefix)),
        pays_(pays) {}

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    HttpClient client;
    Error why_not{.code = ErrorCode::source,
                  .path = name(),
                  .cause = "there is no object under this prefix",
                  .remedy = "check the bucket and the prefix"};
    try {
      std::vector<ListedFile> files = list_objects(client, wait);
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
        return catalog_of_file(probe(client, std::string(name_of(prefix_)), wait), selection,
                               name());
    } catch (const RetryableError&) {
      throw;
    } catch (const Failure& failure) {
      // That there is no such object says less than why there is no listing.
      const bool says_more = failure.error().code != ErrorCode::auth && !found_nothing_;
      if (says_more || failure.error().code == ErrorCode::cancelled) throw;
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

  Url bucket_url() { return settings().bucket_url(bucket_); }

  Url url_of(const std::string& key) override {
    const char* const slash = prefix_.empty() || key.empty() ? "" : "/";
    return bucket_url().with("/" + percent_encode(prefix_ + slash + key, true));
  }

  std::vector<ListedFile> list_objects(HttpClient& client, const WaitLimits& wait) {
    const std::string folder = prefix_.empty() ? "" : prefix_ + "/";
    std::vector<ListedFile> files;
    for (ListingPosition position;;) {
      const auto page = [&] {
        position.by_marker = position.by_marker || has_only_old_listing_;
        Url url = bucket_url();
        url.query = position.query(folder);
        return url;
      };
      pugi::xml_document document;
      const bool parsed = document.load_string(get_document(client, page, wait).body.c_str(),
                                               pugi::parse_default | pugi::parse_ws_pcdata_single);
      const pugi::xml_node result = document.child("ListBucketResult");
      if (!parsed || result.empty()) fail_strange();
      std::string last_key;
      for (const pugi::xml_node object : result.children("Contents")) {
        last_key = key_in(result, object.child_value("Key"));
        const auto size = parse_unsigned(object.child_value("Size"));
        if (!size || !last_key.starts_with(folder)) fail_strange();
        const std::string key = last_key.substr(folder.size());
        if (path_for_key(key).empty()) continue;
        files.push_back(
            {path_for_key(key),
             {.key = key, .version = etag_version(object.child_value("ETag")), .size = *size},
             parse_time(object.child_value("LastModified"))});
      }
      require_listable(files.size(), name());
      if (!result.child("IsTruncated").text().as_bool()) return files;
      ListingPosition next{.next = result.child_value("NextContinuationToken")};
      if (next.next.empty()) next = {true, key_in(result, result.child_value("NextMarker"))};
      if (next.next.empty()) next.next = last_key;
      if (next.next.empty() || std::exchange(position, next) == next) fail_strange();
    }
  }

  void authorize(HttpRequest& request, const WaitLimits& wait) override {
    const AwsSettings now = settings();
    request.ca_file = now.ca_file;
    if (request.url.site() != bucket_url().site()) return;
    if (pays_) request.headers["x-amz-request-payer"] = "requester";
    const AwsKeys keys = keyring_.keys(now, wait);
    signs_ = !keys.id.empty();
    if (signs_) sign_for_s3(request, keys, now.region, wall_time_ns());
  }

  // The old listing is tried only for the first page, since a token is no marker.
  bool learns_from(const HttpRequest& request, const HttpReply& reply) override {
    const std::string code = aws_error_code(reply);
    if (const auto token = request.headers.find("x-amz-security-token");
        token != request.headers.end() &&
        (code == "ExpiredToken" || code == "TokenRefreshRequired")) {
      keyring_.forget(token->second);
      return true;
    }
    if (request.url.query.starts_with("encoding-type=url&list-type=2") &&
        (reply.status == 501 || code == "NotImplemented" || code == "InvalidArgument")) {
      has_only_old_listing_ = true;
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

  Error explain(const HttpRequest& /*request*/, const HttpReply& reply) override {
    found_nothing_ = reply.status == 404;
    const std::string code = aws_error_code(reply);
    const std::string detail =
        fmt::format("(HTTP {}{}{})", reply.status, code.empty() ? "" : ", ", code);
    if (code == "NoSuchBucket")
      return make_error(ErrorCode::source, "there is no such bucket " + detail,
                        "check its name, and AWS_ENDPOINT_URL");
    if (code == "InvalidObjectState")
      return make_error(
          ErrorCode::source, "the object is archived " + detail,
          "restore it with 'aws s3api restore-object', or leave it out with --exclude");
    if (code == "PathStyleDomainForbidden" || code == "SecondLevelDomainForbidden" ||
        code == "PathStyleRequestNotAllowed")
      return make_error(ErrorCode::source, "this store wants the bucket in the host name " + detail,
                        "run 'aws configure set s3.addressing_style virtual'");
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
        fmt::format(
            "check that they are right, have not expired, and may list and read the bucket{}",
            pays_ ? "" : "; if its requester pays, pass --request-payer"));
  }

  [[noreturn]] void fail_strange() const {
    fail_at(ErrorCode::source, name(), "the server's listing is not one that S3 gives",
            "check AWS_ENDPOINT_URL and the proxy variables");
  }

  std::string bucket_;
  std::string prefix_;  // without a slash at its end
  bool pays_;
  AwsKeyring keyring_;
  std::atomic<bool> has_only_old_listing_ = false;
  std::atomic<bool> found_nothing_ = false;  // by the last request that failed
  std::atomic<bool> signs_ = false;
  std::mutex settings_mutex_;
  std::optional<AwsSettings> settings_;
};

}  // namespace

std::shared_ptr<Origin> make_s3_origin(const std::string& name, bool pays) {
  std::string_view rest = std::string_view(name).substr(name.find("://") + 3);
  while (rest.ends_with('/')) rest.remove_suffix(1);
  const std::string bucket(rest.substr(0, rest.find('/')));
  if (bucket.empty() || bucket.starts_with('.') || percent_encode(bucket) != bucket) {
    fail(ErrorCode::usage, "an s3:// source does not start with the name of a bucket",
         bucket.starts_with("arn:") ? "give an access point by its alias"
                                    : "write it like s3://BUCKET/PREFIX");
  }
  return std::make_shared<S3Origin>(
      fmt::format("s3://{}", rest), bucket,
      std::string(rest.substr(std::min(bucket.size() + 1, rest.size()))), pays);
}

}  // namespace weightcast
