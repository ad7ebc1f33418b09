#include "origin/web/export_routes.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/checksums.h"
#include "base/fail.h"
#include "base/strings.h"
#include "origin/flat_listing.h"
#include "origin/web/http_client.h"
#include "wire/messages.h"

namespace weightcast {
namespace {

// One CRC covers a whole reply, so a reply waits in memory until it has been checked.
constexpr std::uint64_t kBytesPerExportRead = 4 << 20;

HttpReply post(HttpClient& client, const Url& server, const char* route, const nlohmann::json& body,
               const WaitLimits& wait) {
  return client.send({.url = server.with(route),
                      .method = "POST",
                      .headers = {{"content-type", "application/json"}},
                      .body = body.dump()},
                     wait);
}

[[noreturn]] void fail_export(const HttpReply& reply, const std::string& path) {
  const Error error{.code = reply.status == 401 ? ErrorCode::auth : ErrorCode::source,
                    .path = path,
                    .cause = fmt::format("the server answered HTTP {}: {}", reply.status,
                                         trim(reply.body).substr(0, 300)),
                    .remedy = "check the endpoint's path, and the server's log"};
  throw_if_passing(reply, error);
  throw Failure(error);
}

[[noreturn]] void fail_export_reply(const std::string& path, std::string cause) {
  throw RetryableError(RetryableError::Kind::garbled,
                       {.code = ErrorCode::corrupt,
                        .path = path,
                        .cause = std::move(cause),
                        .remedy = "check the server and the network, then run again"});
}

}  // namespace

class ExportOrigin::Reader final : public OriginReader {
 public:
  explicit Reader(std::shared_ptr<const ExportOrigin> origin) : origin_(std::move(origin)) {}

  void read(const std::vector<Stretch>& stretches, Part /*part*/, const TakeChunk& take,
            const WaitLimits& wait) override {
    for (const Stretch& stretch : stretches) {
      Cutter cutter(stretch, take);
      const std::uint64_t end = stretch.offset + stretch.bytes();
      for (std::uint64_t offset = stretch.offset; offset < end; offset += kBytesPerExportRead) {
        cutter.add(read_checked(stretch.pin.key, offset,
                                std::min(kBytesPerExportRead, end - offset), wait));
      }
    }
  }

 private:
  std::string read_checked(const std::string& key, std::uint64_t offset, std::uint64_t length,
                           const WaitLimits& wait) {
    const std::string path = join_path(origin_->name(), key);
    const nlohmann::json request{{"rootPath", origin_->root_},
                                 {"relativePath", key},
                                 {"offset", offset},
                                 {"length", length}};
    HttpReply reply =
        post(client_, origin_->server_, has_raw_route_ ? kRawRoute : kBase64Route, request, wait);
    const bool raw = has_raw_route_ && reply.succeeded();
    if (has_raw_route_ && !raw) {
      has_raw_route_ = reply.status != 404 && reply.status != 405 && reply.status != 501;
      HttpReply second = post(client_, origin_->server_, kBase64Route, request, wait);
      if (second.succeeded() || !has_raw_route_) reply = std::move(second);
    }
    if (!reply.succeeded()) fail_export(reply, path);

    std::optional<std::string> bytes = std::move(reply.body);
    std::string crc = reply.header("x-chunk-crc32c");
    if (!raw) {
      const auto json = nlohmann::json::parse(*bytes, nullptr, false);
      const auto text = [&](const char* name) {
        return json.contains(name) && json[name].is_string() ? json[name].get<std::string>() : "";
      };
      bytes = from_base64(text("data"));
      crc = text("crc32c");
    }
    if (!bytes || bytes->size() != length)
      fail_export_reply(path, fmt::format("the server sent {} of the {} bytes at {}",
                                          bytes ? bytes->size() : 0, length, offset));
    if (!crc.empty() && parse_unsigned(crc, 16) != crc32c(*bytes))
      fail_export_reply(path, fmt::format("the bytes at {} do not have their CRC32C", offset));
    return std::move(*bytes);
  }

  std::shared_ptr<const ExportOrigin> origin_;
  HttpClient client_;
  bool has_raw_route_ = true;
};

bool ExportOrigin::is_weightcast(const WaitLimits& wait) const {
  try {
    return server_.scheme == "http" &&
           HttpClient().send({.url = server_.with(kHealthRoute)}, wait).header(kProtocolHeader) ==
               std::to_string(kAgentVersions.lowest);
  } catch (const RetryableError& error) {
    if (error.kind != RetryableError::Kind::garbled) throw;
    return false;
  }
}

std::optional<std::uint64_t> ExportOrigin::size_of(const std::string& key,
                                                   const WaitLimits& wait) const {
  HttpClient client;
  const HttpReply reply =
      post(client, server_, kStatRoute, {{"rootPath", root_}, {"relativePath", key}}, wait);
  if (reply.status == 404) return std::nullopt;
  if (!reply.succeeded()) fail_export(reply, join_path(name(), key));
  const auto json = nlohmann::json::parse(reply.body, nullptr, false);
  if (!json.contains("sizeBytes") || !json["sizeBytes"].is_number_unsigned())
    fail_export_reply(join_path(name(), key), "the server's reply has no sizeBytes");
  return json["sizeBytes"].get<std::uint64_t>();
}

Catalog ExportOrigin::list(const Selection& selection, const WaitLimits& wait) {
  const auto size = persist(Backoff(wait.silence), wait, [&] { return size_of("", wait); });
  if (!size)
    fail_at(ErrorCode::source, name(), "there is no such file", "check the endpoint's path");
  return catalog_of_file({.path = std::string(name_of(root_)), .pin = {.size = *size}}, selection,
                         name());
}

std::unique_ptr<OriginReader> ExportOrigin::open() {
  return std::make_unique<Reader>(std::static_pointer_cast<const ExportOrigin>(shared_from_this()));
}

}  // namespace weightcast
