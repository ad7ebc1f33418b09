#include "agent/http_server.h"

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>

#include "base/strings.h"

namespace weightcast {
namespace {

namespace http = boost::beast::http;

constexpr std::size_t kLongestRequestBody = 64 << 10;
// A request is a few hundred bytes, so one that trickles in is only holding a thread.
constexpr Seconds kTimeToAsk{10};

using RequestParser = http::request_parser<http::string_body>;

enum class Heard : std::uint8_t { request, malformed, end };

Heard read_request(const Channel& channel, std::string& pending, RequestParser& parser,
                   const WaitLimits& wait) {
  const Clock::time_point deadline = Clock::now() + to_duration(kTimeToAsk);
  const WaitLimits hurried{kTimeToAsk, wait.watchdog, wait.check};
  parser.body_limit(kLongestRequestBody);
  parser.eager(true);
  while (true) {
    boost::system::error_code error;
    if (!pending.empty()) pending.erase(0, parser.put(boost::asio::buffer(pending), error));
    if (error && error != http::error::need_more) return Heard::malformed;
    if (parser.is_done()) return Heard::request;
    std::array<char, 4096> piece{};
    const std::size_t got = channel.read_some(piece, hurried);
    if (got == 0 || Clock::now() > deadline || pending.size() > kLongestRequestBody)
      return Heard::end;
    pending.append(piece.data(), got);
  }
}

void write_response(const Channel& channel, const WebResponse& response, bool keep_alive,
                    bool with_body, const WaitLimits& wait) {
  http::response<http::empty_body> head;
  head.result(response.status);
  head.keep_alive(keep_alive);
  head.set(http::field::content_type, response.type);
  const std::uint64_t length = response.produce ? response.length : response.body.size();
  head.content_length(length);
  for (const auto& [name, value] : response.headers) head.set(name, value);
  std::ostringstream text;
  text << head.base();
  channel.write(text.str(), wait, with_body && length > 0);
  if (!with_body) return;
  channel.write(response.body, wait);
  if (response.produce)
    response.produce([&](std::span<const char> bytes) { channel.write(bytes, wait); });
}

WebRequest to_web_request(const RequestParser::value_type& request) {
  const std::string target(request.target());
  const std::size_t mark = std::min(target.find('?'), target.size());
  WebRequest plain{std::string(request.method_string()), target.substr(0, mark), request.body(),
                   target.substr(std::min(mark + 1, target.size()))};
  for (const auto& field : request)
    plain.headers[lower_case(std::string(field.name_string()))] = std::string(field.value());
  return plain;
}

}  // namespace

std::string WebRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

void serve_http(const Channel& channel, std::string_view heard, const WaitLimits& wait,
                const std::function<WebResponse(const WebRequest&)>& answer) {
  std::string pending(heard);
  for (bool keep_alive = true; keep_alive;) {
    RequestParser parser;
    const Heard outcome = read_request(channel, pending, parser, wait);
    if (outcome == Heard::malformed)
      write_response(
          channel,
          {.status = 400, .type = "text/plain", .body = "the request is malformed or too long\n"},
          false, true, wait);
    if (outcome != Heard::request) return;
    const auto request = parser.release();
    keep_alive = request.keep_alive();
    write_response(channel, answer(to_web_request(request)), keep_alive,
                   request.method() != http::verb::head, wait);
  }
}

}  // namespace weightcast
