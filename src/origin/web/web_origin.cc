#include "origin/web/web_origin.h"

#include <fmt/core.h>

#include "base/checksums.h"
#include "base/fail.h"
#include "base/strings.h"
#include "origin/web/etag.h"
#include "origin/web/web_page.h"

namespace weightcast {
namespace {

constexpr int kMostRedirects = 10;
constexpr std::string_view kByDate = "date ";
// A server may ignore a range. Below this, reading past what precedes it is better than failing.
constexpr std::uint64_t kSmallObject = 16 << 20;

struct ContentRange {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::optional<std::uint64_t> size;
};

std::optional<ContentRange> content_range(const HttpReply& reply) {
  const std::string text = reply.header("content-range");
  if (!text.starts_with("bytes ")) return std::nullopt;
  const auto halves = split(std::string_view(text).substr(6), '/');
  const auto ends = split(halves.front(), '-');
  const auto first = parse_unsigned(ends.front());
  const auto last = parse_unsigned(ends.back());
  if (halves.size() != 2 || ends.size() != 2 || !first || !last) return std::nullopt;
  return ContentRange{*first, *last, parse_unsigned(halves.back())};
}

bool is_redirect(const HttpReply& reply) {
  return reply.status >= 301 && reply.status <= 308 && reply.status != 304 &&
         reply.headers.contains("location");
}

Headers range_headers(const Stretch& stretch) {
  const Pin& pin = stretch.pin;
  Headers headers;
  if (pin.access == Pin::Access::ranges && stretch.bytes() < pin.size) {
    headers["range"] =
        fmt::format("bytes={}-{}", stretch.offset, stretch.offset + stretch.bytes() - 1);
  }
  if (pin.version.starts_with(kByEtag))
    headers["if-match"] = '"' + pin.version.substr(kByEtag.size()) + '"';
  if (pin.version.starts_with(kByDate))
    headers["if-unmodified-since"] = pin.version.substr(kByDate.size());
  return headers;
}

// Google's and Cloudflare's stores unpack an object that was uploaded with Content-Encoding: gzip,
// unless the client takes that. The size and the ranges in their listings are of the stored bytes.
struct Unpacked : Failure {
  using Failure::Failure;
};

bool is_unpacked(const HttpReply& reply, const Pin& pin) {
  return reply.status == 200 && pin.access == Pin::Access::ranges &&
         !reply.headers.contains("content-encoding") &&
         (reply.header("x-goog-stored-content-encoding") == "gzip" ||
          (pin.version.starts_with(kByEtag) && reply.header("etag").starts_with("W/")));
}

void hold(std::unique_lock<std::mutex>& lock, const WaitLimits& wait) {
  while (!lock.owns_lock() && !lock.try_lock())
    wait.sleep_until(Clock::now() + std::chrono::milliseconds(1));
}

class WebReader final : public OriginReader {
 public:
  explicit WebReader(std::shared_ptr<WebOrigin> origin) : origin_(std::move(origin)) {}
  ~WebReader() override {
    origin_->keep_idle(std::move(client_));
  }  // NOLINT(*-exception-escape): only OOM

  void read(const std::vector<Stretch>& stretches, Part /*part*/, const TakeChunk& take,
            const WaitLimits& wait) override {
    if (!client_) client_ = origin_->take_client();
    for (const Stretch& stretch : stretches) origin_->read(*client_, stretch, take, wait);
  }

 private:
  std::shared_ptr<WebOrigin> origin_;
  std::unique_ptr<HttpClient> client_;
};

class HttpOrigin final : public WebOrigin {
 public:
  HttpOrigin(std::string name, Url url) : WebOrigin(std::move(name)), url_(std::move(url)) {}

  // Two queries may name two objects. It is only ever stored as a hash.
  [[nodiscard]] std::string identity() const override { return url_.text(); }

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    HttpClient client;
    return catalog_of_file(probe(client, percent_decode(name_of(url_.path)), wait), selection,
                           name());
  }

 private:
  Url url_of(const std::string& /*key*/) override { return url_; }

  void authorize(HttpRequest& request, const WaitLimits& /*wait*/) override {
    if (url_.login.empty() || request.url.site() != url_.site()) return;
    request.headers["authorization"] = "Basic " + to_base64(percent_decode(url_.login));
  }

  Url url_;
};

}  // namespace

std::shared_ptr<Origin> make_http_origin(std::string name, Url url) {
  return std::make_shared<HttpOrigin>(std::move(name), std::move(url));
}

std::unique_ptr<OriginReader> WebOrigin::open() {
  return std::make_unique<WebReader>(std::static_pointer_cast<WebOrigin>(shared_from_this()));
}

std::unique_ptr<HttpClient> WebOrigin::take_client() {
  std::unique_lock lock(mutex_);
  if (idle_clients_.empty()) {
    lock.unlock();
    return std::make_unique<HttpClient>();
  }
  std::unique_ptr<HttpClient> client = std::move(idle_clients_.back());
  idle_clients_.pop_back();
  return client;
}

void WebOrigin::keep_idle(std::unique_ptr<HttpClient> client) {
  const std::scoped_lock lock(mutex_);
  if (client && idle_clients_.size() < 2 * usual_streams())
    idle_clients_.push_back(std::move(client));
}

std::string WebOrigin::etag_version(std::string_view etag) {
  if (etag.size() >= 2 && etag.starts_with('"') && etag.ends_with('"'))
    etag = etag.substr(1, etag.size() - 2);
  return etag.empty() ? "" : fmt::format("{}{}", kByEtag, etag);
}

Error WebOrigin::explain(const HttpRequest& /*request*/, const HttpReply& reply) {
  if (reply.status == 401 || reply.status == 403) {
    return make_error(ErrorCode::auth, fmt::format("access is denied (HTTP {})", reply.status),
                      "check the credentials, and that the URL has not expired");
  }
  if (reply.status == 404)
    return make_error(ErrorCode::source, "there is no such file (HTTP 404)", "check the address");
  return make_error(ErrorCode::source, fmt::format("the server answered HTTP {}", reply.status),
                    "check the address, and the server's log");
}

void WebOrigin::fail_garbled(const std::string& key, std::string cause) const {
  throw RetryableError(RetryableError::Kind::garbled,
                       {.code = ErrorCode::network,
                        .path = join_path(name(), key),
                        .cause = std::move(cause),
                        .remedy = "check the server and any proxy before it, then run again"});
}

void WebOrigin::fail_web_page(const std::string& key, const Url& from) const {
  fail_at(ErrorCode::source, join_path(name(), key),
          fmt::format("{} answers with a web page in place of the file, as a sign-in page or a "
                      "proxy does",
                      from.site()),
          "check the credentials and the proxy, and give the address of the raw file");
}

HttpReply WebOrigin::send(HttpClient& client, const HttpRequest& request, const std::string& key,
                          const WaitLimits& wait, const BodySink* sink) const {
  try {
    return client.send(request, wait, sink);
  } catch (const RetryableError& failure) {
    Error error = failure.error();
    if (error.path != request.url.site()) throw;
    if (!name().starts_with(error.path)) error.cause = error.path + ": " + error.cause;
    error.path = join_path(name(), key);
    throw RetryableError(failure.kind, error);
  }
}

// Asks again with no range, now that the answer is known to be a redirect and not the whole file.
Url WebOrigin::unbound(HttpClient& client, HttpRequest request, const std::string& key, Url bound,
                       const WaitLimits& wait) {
  if (bound.query.empty()) return bound;
  request.headers.clear();
  authorize(request, wait);
  const BodySink no_body{.begin = [](const HttpReply&) {},
                         .take = [](std::span<const char>) { return false; }};
  const HttpReply reply = send(client, request, key, wait, &no_body);
  return is_redirect(reply) ? request.url.resolve(reply.header("location")).value_or(bound) : bound;
}

void WebOrigin::require_admitted(const Url& next, const std::string& key, bool is_content) const {
  if (!admits_ || vouches_for(next, is_content) || admits_(next)) return;
  fail_at(
      ErrorCode::auth, join_path(name(), key),
      fmt::format("it redirects to an address at {}, which the agent may not fetch", next.site()),
      "admit that with the agent's --allow");
}

HttpReply WebOrigin::get(HttpClient& client, const std::function<Url()>& locate,
                         const Asking& asking, const WaitLimits& wait, const BodySink* sink,
                         Url* landed) {
  const std::string& key = asking.key;
  Url url = locate();
  for (int hops = 0, lessons = 0; hops <= kMostRedirects; ++hops) {
    HttpRequest request{.url = url, .headers = asking.headers, .takes_gzip = asking.takes_gzip};
    authorize(request, wait);
    if (landed != nullptr) *landed = url;
    HttpReply reply = send(client, request, key, wait, sink);
    if (reply.succeeded() || (reply.status == 416 && sink != nullptr)) return reply;
    if (lessons < 2 && learns_from(request, reply)) {
      ++lessons;
      url = locate();
    } else if (const auto next =
                   is_redirect(reply) ? url.resolve(reply.header("location")) : std::nullopt) {
      url = asking.unbinds_redirects ? unbound(client, request, key, *next, wait) : *next;
      request.url.require_as_safe(url);
      require_admitted(url, key, sink != nullptr);
    } else if (reply.status == 412) {
      fail_replaced(join_path(name(), key));
    } else {
      Error error = explain(request, reply);
      error.path = join_path(name(), key);
      throw_if_passing(reply, error);
      throw HttpRefusal(error, reply.status, reply.header("x-error-code"));
    }
  }
  fail_at(ErrorCode::source, join_path(name(), key), "the server redirects without end",
          "check the address");
}

HttpReply WebOrigin::get_document(HttpClient& client, const std::function<Url()>& locate,
                                  const WaitLimits& wait) {
  return persist(Backoff(wait.silence), wait, [&] { return get(client, locate, {}, wait); });
}

// A GET, because a presigned URL is good for one method only.
ListedFile WebOrigin::probe(HttpClient& client, std::string file_name, const WaitLimits& wait) {
  ListedFile file{.path = std::move(file_name)};
  constexpr std::size_t kStartBytes = 512;
  std::string start;
  Url landed;
  const auto ask = [&](const Headers& headers) {
    return persist(Backoff(wait.silence), wait, [&] {
      std::optional<std::uint64_t> size;
      std::uint64_t counted = 0;
      start.clear();
      const BodySink sink{
          .begin =
              [&](const HttpReply& reply) {
                const auto range = content_range(reply);
                if (reply.status == 206 && (!range || !range->size || range->first != 0))
                  fail_garbled("", "the server sent another range than was asked for");
                size = reply.status == 206 ? range->size
                                           : parse_unsigned(reply.header("content-length"));
              },
          .take =
              [&](std::span<const char> bytes) {
                counted += bytes.size();
                start.append(bytes.data(), std::min(bytes.size(), kStartBytes - start.size()));
                return !size || start.size() < kStartBytes;
              }};
      HttpReply reply =
          get(client, [&] { return url_of(""); }, {.headers = headers}, wait, &sink, &landed);
      file.pin.size = size.value_or(counted);
      return reply;
    });
  };
  HttpReply reply = ask({{"range", "bytes=0-0"}});
  if (reply.status == 416) reply = ask({});  // an empty file has no first byte
  if (reply.status == 206 && claims_to_be_page(reply, file.path))
    reply = ask({{"range", fmt::format("bytes=0-{}", kStartBytes - 1)}});
  if (is_page_instead(reply, start, file.path)) fail_web_page("", landed);

  const std::string etag = reply.header("etag");
  const std::string date = reply.header("last-modified");
  if (!date.empty()) file.pin.version = std::string(kByDate) + date;
  if (!etag.empty() && !etag.starts_with("W/")) file.pin.version = etag_version(etag);
  // Without a version, only one reply is sure to hold one version.
  if (reply.status != 206 || file.pin.version.empty()) file.pin.access = Pin::Access::stream;
  file.mtime_ns = parse_time(date);
  return file;
}

std::uint64_t WebOrigin::check_range(const HttpReply& reply, const Stretch& stretch) const {
  const Pin& pin = stretch.pin;
  const std::string etag = reply.header("etag");
  const std::string date = reply.header("last-modified");
  if ((pin.version.starts_with(kByEtag) && !etag.empty() && etag_version(etag) != pin.version) ||
      (pin.version.starts_with(kByDate) && !date.empty() &&
       std::string(kByDate) + date != pin.version)) {
    fail_replaced(join_path(name(), pin.key));
  }
  const auto length = parse_unsigned(reply.header("content-length"));
  const auto range = content_range(reply);
  if (reply.status == 200 && length.value_or(pin.size) != pin.size) {
    fail_garbled(pin.key, fmt::format("the server sends {} bytes of a file of {}",
                                      length.value_or(0), pin.size));
  }
  if (reply.status == 200 &&
      (stretch.offset == 0 || pin.access == Pin::Access::stream || pin.size <= kSmallObject))
    return stretch.offset;
  if (reply.status != 206 || !range || range->first != stretch.offset ||
      range->last + 1 != stretch.offset + stretch.bytes() ||
      length.value_or(stretch.bytes()) != stretch.bytes()) {
    fail_garbled(pin.key, "the server sent another range than was asked for");
  }
  if (range->size.value_or(pin.size) != pin.size) fail_replaced(join_path(name(), pin.key));
  return 0;
}

std::shared_ptr<WebOrigin::Shortcut> WebOrigin::shortcut_to(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  auto& shortcut = shortcuts_[key];
  if (!shortcut) shortcut = std::make_shared<Shortcut>();
  return shortcut;
}

void WebOrigin::read_from(HttpClient& client, const std::optional<Url>& known, Asking asking,
                          const Stretch& stretch, const TakeChunk& take, const WaitLimits& wait,
                          Url& landed, const std::function<void()>& on_begin) {
  const Pin& pin = stretch.pin;
  std::optional<Cutter> cutter;
  std::uint64_t left = 0;
  asking.key = pin.key;
  asking.headers = range_headers(stretch);
  const BodySink sink{
      .begin =
          [&](const HttpReply& reply) {
            if (is_unpacked(reply, pin)) {
              throw Unpacked(
                  {.code = ErrorCode::source,
                   .path = join_path(name(), pin.key),
                   .cause = "the store unpacks this object, which has a Content-Encoding, and does "
                            "not give it as it is listed",
                   .remedy = "upload it without that encoding, or leave it out with --exclude"});
            }
            if (reply.status == 200 &&
                claims_to_be_page(reply, pin.key.empty() ? name() : pin.key) &&
                parse_unsigned(reply.header("content-length")).value_or(pin.size) != pin.size) {
              fail_web_page(pin.key, landed);
            }
            cutter.emplace(stretch, take, check_range(reply, stretch));
            left = reply.status == 200 ? pin.size : stretch.bytes();
            on_begin();
          },
      .take =
          [&](std::span<const char> bytes) {
            if (bytes.size() > left) fail_garbled(pin.key, "the reply is too long");
            left -= bytes.size();
            cutter->add(bytes);
            return left == 0 || !cutter->done();
          }};
  const HttpReply reply =
      get(client, [&] { return known ? *known : url_of(pin.key); }, asking, wait, &sink, &landed);
  if (reply.status == 416) fail_replaced(join_path(name(), pin.key));
  if (!cutter || !cutter->done()) fail_garbled(pin.key, "the reply was cut short");
}

void WebOrigin::read(HttpClient& client, const Stretch& stretch, const TakeChunk& take,
                     const WaitLimits& wait) {
  const Pin& pin = stretch.pin;
  const auto shortcut =
      stretch.bytes() < pin.size ? shortcut_to(pin.key) : std::make_shared<Shortcut>();
  // One stream finds the way, and the others wait for it.
  std::unique_lock finding(shortcut->finding, std::defer_lock);
  std::string refused;
  for (int attempt = 0;; ++attempt) {
    hold(finding, wait);
    if (shortcut->url.value_or(Url{}).text() == refused) shortcut->url.reset();
    // The last tries go the whole way for this one range, which every server allows.
    const bool shares = attempt < 2;
    const std::optional<Url> known = shares ? shortcut->url : std::nullopt;
    const Asking asking{
        .takes_gzip = shortcut->stored_gzipped,
        .unbinds_redirects = shares && !known && binds_ranges_ && stretch.bytes() < pin.size};
    if (known || !shares) finding.unlock();
    Url landed;
    try {
      read_from(client, known, asking, stretch, take, wait, landed, [&] {
        if (!finding.owns_lock()) return;
        shortcut->url = landed;
        finding.unlock();
      });
      return;
    } catch (const Unpacked&) {
      if (asking.takes_gzip) throw;
      shortcut->stored_gzipped = true;
    } catch (const HttpRefusal&) {
      // A signed URL runs out, and may do so even between being made and being used.
      if (landed.text() == url_of(pin.key).text() || attempt >= 3) throw;
      if (known) binds_ranges_ = true;
      refused = known.value_or(landed).text();
    }
  }
}

}  // namespace weightcast
