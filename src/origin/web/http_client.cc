#include "origin/web/http_client.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "base/exhaustion.h"
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "origin/web/libcurl.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestBody = 64 << 20;
constexpr std::size_t kLongestComplaint = 64 << 10;
constexpr std::size_t kMostHeaderBytes = 256 << 10;
constexpr long kReceiveBuffer = 256 << 10;

// One request's state. Nothing may be thrown through libcurl, so its callbacks keep it for later.
struct HttpCall {
  const BodySink* sink = nullptr;
  HttpReply reply;
  std::size_t header_bytes = 0;
  bool began = false;
  bool satisfied = false;
  bool heard = false;
  std::exception_ptr thrown;

  bool on_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      const auto words = split(trim(line), ' ');
      reply = {.status =
                   static_cast<long>(parse_unsigned(words.size() > 1 ? words[1] : "").value_or(0))};
    } else if (const auto colon = line.find(':'); colon != std::string_view::npos) {
      std::string& value = reply.headers[lower_case(line.substr(0, colon))];
      const std::string_view more = trim(line.substr(colon + 1));
      if (value != more) value += (value.empty() ? "" : ", ") + std::string(more);
    }
    return (header_bytes += line.size()) <= kMostHeaderBytes;
  }

  void begin() {
    if (sink != nullptr && reply.succeeded() && !std::exchange(began, true)) sink->begin(reply);
  }

  bool on_body(std::string_view bytes) {
    begin();
    if (began) {
      satisfied = !sink->take(bytes);
      return !satisfied;
    }
    reply.body += bytes;
    satisfied = !reply.succeeded() && reply.body.size() > kLongestComplaint;
    return !satisfied && reply.body.size() <= kLongestBody;
  }

  template <bool (HttpCall::*Handler)(std::string_view)>
  static std::size_t callback(char* bytes, std::size_t /*one*/, std::size_t size, void* self) {
    auto& call = *static_cast<HttpCall*>(self);
    call.heard = true;
    try {
      return (call.*Handler)({bytes, size}) ? size : 0;
    } catch (...) {
      call.thrown = std::current_exception();
      return 0;
    }
  }
};

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

HeaderList header_list(const HttpRequest& request) {
  HeaderList list(curl().slist_append(nullptr, request.takes_gzip ? "Accept-Encoding: gzip"
                                                                  : "Accept-Encoding: identity"),
                  curl().slist_free_all);
  for (const auto& [name, value] : request.headers) {
    if (std::ranges::any_of(value, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
      fail_at(ErrorCode::source, request.url.site(),
              fmt::format("the value for the header '{}' has a control character in it", name),
              "check the credentials for a stray line break");
    }
    if (!list ||
        curl().slist_append(list.get(), fmt::format("{}: {}", name, value).c_str()) == nullptr)
      throw std::bad_alloc();
  }
  return list;
}

// A libcurl that came in a wheel looks where the system that it was built on keeps them.
std::string this_systems_certificates() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(file, R_OK) == 0) return file;
  }
  return {};
}

void choose_certificates(CURL* easy, const HttpRequest& request) {
  std::string file = request.ca_file;
  for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (file.empty()) file = environment_variable(name).value_or("");
  }
  static const auto& kSystems = *new std::string(this_systems_certificates());
  if (file.empty()) file = kSystems;
  if (!file.empty()) curl().easy_setopt(easy, CURLOPT_CAINFO, file.c_str());
  if (const auto folder = environment_variable("SSL_CERT_DIR"))
    curl().easy_setopt(easy, CURLOPT_CAPATH, folder->c_str());
}

void configure(CURL* easy, const HttpRequest& request, const WaitLimits& wait) {
  curl().easy_reset(easy);
  curl().easy_setopt(easy, CURLOPT_URL, request.url.text().c_str());
  curl().easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
  curl().easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl().easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl().easy_setopt(easy, CURLOPT_BUFFERSIZE, kReceiveBuffer);
  // Each stream is to have a connection, and a window, of its own.
  curl().easy_setopt(easy, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl().easy_setopt(easy, CURLOPT_USERAGENT, fmt::format("weightcast/{}", version()).c_str());
  curl().easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS,
                     static_cast<long>(std::min(wait.silence, kTimeToConnect).count() * 1000));
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  curl().easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);  // or giving up would wait for the resolver
#endif
  if (request.direct) curl().easy_setopt(easy, CURLOPT_PROXY, "");
  if (request.method != "GET") {
    curl().easy_setopt(easy, CURLOPT_POSTFIELDS, request.body.c_str());
    curl().easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  }
  choose_certificates(easy, request);
}

// libcurl's own longer message is left out, because it may quote a proxy's password.
[[noreturn]] void fail_request(CURL* easy, CURLcode code, const HttpCall& call, const Url& url) {
  long number = 0;
  curl().easy_getinfo(easy, CURLINFO_OS_ERRNO, &number);
  Error error{.code = ErrorCode::network,
              .path = url.site(),
              .cause = curl().easy_strerror(code),
              .remedy = "check the address, the route and the proxy variables"};
  if (code == CURLE_COULDNT_CONNECT && number != 0)
    error.cause = "cannot connect: " + system_reason(static_cast<int>(number));
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    fail_at(ErrorCode::source, error.path, error.cause,
            "point SSL_CERT_FILE at the certificates that this site needs");
  }
  if (call.reply.status == 0 && code != CURLE_GOT_NOTHING) {
    if (const auto lack = find_exhaustion()) throw Failure(*lack);
    throw RetryableError(RetryableError::Kind::unreachable, error);
  }
  error.cause = code == CURLE_WRITE_ERROR ? "the reply is too long"
                                          : "the reply was cut short: " + error.cause;
  error.remedy = "check the server and any proxy before it, then run again";
  throw RetryableError(
      code == CURLE_WRITE_ERROR ? RetryableError::Kind::garbled : RetryableError::Kind::broken,
      error);
}

Seconds asked_pause(const HttpReply& reply) {
  const std::string after = reply.header("retry-after");
  if (const auto seconds = parse_unsigned(after)) return Seconds(static_cast<double>(*seconds));
  if (const auto then = parse_time(after)) {
    return std::max<Seconds>(
        std::chrono::nanoseconds(*then - parse_time(reply.header("date")).value_or(wall_time_ns())),
        Seconds(0));
  }
  // The Hub's: "resolvers";r=0;t=55
  const std::string limit = reply.status == 429 ? reply.header("ratelimit") : "";
  for (const std::string_view item : split(limit, ';')) {
    const auto words = split(item, '=');
    if (words.size() >= 2 && trim(words[0]) == "t")
      return Seconds(
          static_cast<double>(parse_unsigned(trim(split(words[1], ',')[0])).value_or(0)));
  }
  return {};
}

}  // namespace

std::string HttpReply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

// The multi interface, because only that one comes back often enough to be stopped at once.
struct HttpClient::Handles {
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi{curl().multi_init(),
                                                              curl().multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy{curl().easy_init(), curl().easy_cleanup};
};

HttpClient::HttpClient() : handles_(std::make_unique<Handles>()) {
  if (!handles_->multi || !handles_->easy)
    throw Failure(find_exhaustion().value_or(no_memory_error()));
}

HttpClient::~HttpClient() = default;

HttpReply HttpClient::send(const HttpRequest& request, const WaitLimits& wait,
                           const BodySink* sink) {
  CURL* const easy = handles_->easy.get();
  CURLM* const multi = handles_->multi.get();
  HttpCall call{.sink = sink};
  const HeaderList headers = header_list(request);
  configure(easy, request, wait);
  curl().easy_setopt(easy, CURLOPT_HTTPHEADER, headers.get());
  curl().easy_setopt(easy, CURLOPT_HEADERFUNCTION, HttpCall::callback<&HttpCall::on_header>);
  curl().easy_setopt(easy, CURLOPT_HEADERDATA, &call);
  curl().easy_setopt(easy, CURLOPT_WRITEFUNCTION, HttpCall::callback<&HttpCall::on_body>);
  curl().easy_setopt(easy, CURLOPT_WRITEDATA, &call);

  curl().multi_add_handle(multi, easy);
  const auto remove = [multi](CURL* added) { curl().multi_remove_handle(multi, added); };
  const std::unique_ptr<CURL, decltype(remove)> added(easy, remove);
  Seconds silence{};
  for (int running = 1; curl().multi_perform(multi, &running) == CURLM_OK && running > 0;) {
    if (std::exchange(call.heard, false)) silence = {};
    curl_off_t connected_us = 0;
    curl().easy_getinfo(easy, CURLINFO_PRETRANSFER_TIME_T, &connected_us);
    // Until then libcurl keeps the time.
    if (silence > wait.silence + (connected_us > 0 ? Seconds(0) : kTimeToConnect)) {
      throw RetryableError(
          RetryableError::Kind::silent,
          {.code = ErrorCode::network,
           .path = request.url.site(),
           .cause = fmt::format("nothing was heard for {:g} s", wait.silence.count()),
           .remedy = "check the server; if it is only slow, raise --peer-timeout"});
    }
    wait.check();
    const Clock::time_point began = Clock::now();
    curl().multi_poll(multi, nullptr, 0, static_cast<int>(WaitLimits::kCheckPeriod.count()),
                      nullptr);
    silence += std::min<Seconds>(Clock::now() - began, 2 * WaitLimits::kCheckPeriod);
  }
  if (call.thrown) std::rethrow_exception(call.thrown);
  int left = 0;
  const CURLMsg* end = curl().multi_info_read(multi, &left);
  const CURLcode code = end == nullptr ? CURLE_OUT_OF_MEMORY : end->data.result;
  if (code != CURLE_OK && !call.satisfied) fail_request(easy, code, call, request.url);
  call.begin();
  return std::move(call.reply);
}

void throw_if_passing(const HttpReply& reply, Error error) {
  const long status = reply.status;
  if (status != 408 && status != 429 && (status < 500 || status == 501)) return;
  const bool throttled = status == 429 || status == 503;
  error.code = ErrorCode::network;
  error.remedy = throttled ? "run again later, or with fewer --buffers"
                           : "run again when the server has recovered";
  throw RetryableError(throttled ? RetryableError::Kind::throttled : RetryableError::Kind::broken,
                       std::move(error), asked_pause(reply));
}

std::optional<std::int64_t> parse_time(const std::string& text) {
  constexpr std::int64_t kLatest = 9'000'000'000;  // nanoseconds overflow soon after
  std::tm parts{};
  const char* const rest = ::strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  std::tm zone{};
  if (const char* sign = rest == nullptr ? nullptr : std::strpbrk(rest, "+-"))
    ::strptime(sign, "%z", &zone);
  const std::int64_t seconds =
      rest != nullptr ? ::timegm(&parts) - zone.tm_gmtoff : curl().getdate(text.c_str(), nullptr);
  if (seconds < 0) return std::nullopt;
  return std::min(seconds, kLatest) * 1'000'000'000;
}

}  // namespace weightcast
