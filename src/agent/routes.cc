#include "agent/routes.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "agent/metrics.h"
#include "base/checksums.h"
#include "base/fail.h"
#include "base/strings.h"
#include "origin/web/export_routes.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

// A range may be of any length, so it is never in memory whole. A multiple of 3, for base64.
constexpr std::size_t kSliceBytes = 3 * (std::size_t{128} << 10);

struct Declined {
  unsigned status;
  std::string why;
};

WebResponse refusal(unsigned status, const std::string& why) {
  return {.status = status, .body = nlohmann::json{{"error", printable(why)}}.dump() + "\n"};
}

class ExportRequest {
 public:
  explicit ExportRequest(const std::string& body)
      : json_(nlohmann::json::parse(body, nullptr, false)) {
    if (!json_.is_object()) throw Declined{400, "the body is not a JSON object"};
  }

  [[nodiscard]] File open(const Exports& exports) const {
    const std::string relative = text("relativePath");
    if (relative.starts_with('/') || std::ranges::count(split(relative, '/'), "..") > 0)
      throw Declined{400, "relativePath is absolute, or has '..' in it"};
    if (text("rootPath").empty()) throw Declined{400, "rootPath is missing"};
    const std::string path = join_path(text("rootPath"), relative);
    unsigned status = 403;
    try {
      exports.require_inside(path);
      status = 404;
      return exports.open(path);
    } catch (const Failure& failure) {
      throw Declined{status, failure.what()};
    }
  }

  [[nodiscard]] std::uint64_t number(const char* key) const {
    if (!json_.contains(key)) return 0;
    const nlohmann::json& value = json_.at(key);
    if (!value.is_number_unsigned())
      throw Declined{400, fmt::format("{} is not a whole number from 0 up", key)};
    return value;
  }

 private:
  [[nodiscard]] std::string text(const char* key) const {
    if (!json_.contains(key)) return {};
    const nlohmann::json& value = json_.at(key);
    if (!value.is_null() && !value.is_string())
      throw Declined{400, fmt::format("{} is not a string", key)};
    return value.is_null() ? "" : value.get<std::string>();
  }

  nlohmann::json json_;  // no part is copied, because that recurses as deeply as it is nested
};

struct FileRange {
  std::shared_ptr<const File> file;
  Status version;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  // A change ends the reply short, which no client takes for a whole one.
  void for_each_slice(const std::function<void(std::span<const char>)>& take) const {
    std::vector<char> slice;
    for (std::uint64_t done = 0; done < length; done += slice.size()) {
      slice.resize(std::min<std::uint64_t>(kSliceBytes, length - done));
      if (!file->read_at(offset + done, slice) || !file->status().same_version(version))
        fail_replaced("");
      take(slice);
    }
  }
};

WebResponse read_range(const ExportRequest& request, const Exports& exports, bool raw,
                       AgentCounts& counts, const std::function<void()>& check) {
  const auto file = std::make_shared<const File>(request.open(exports));
  const FileRange range{file, file->status(), request.number("offset"), request.number("length")};
  if (range.offset > range.version.size || range.length > range.version.size - range.offset) {
    throw Declined{416, fmt::format("the range ends past the file's {} bytes", range.version.size)};
  }
  std::uint32_t crc = 0;
  range.for_each_slice([&](std::span<const char> bytes) {
    check();
    crc = crc32c(bytes, crc);
  });
  const std::string before = raw ? "" : fmt::format(R"({{"crc32c":"{}","data":")", crc_text(crc));
  const std::string after = raw ? "" : "\"}\n";
  return {
      .type = raw ? "application/octet-stream" : "application/json",
      .headers = {{"X-Chunk-CRC32C", crc_text(crc)}},
      .length = before.size() + (raw ? range.length : (range.length + 2) / 3 * 4) + after.size(),
      .produce = [range, raw, before, after, &counts](const auto& write) {
        write(before);
        range.for_each_slice([&](std::span<const char> bytes) {
          counts.http_bytes += bytes.size();
          raw ? write(bytes) : write(to_base64(bytes));
        });
        write(after);
      }};
}

WebResponse answer_export(const WebRequest& request, const Exports& exports, bool open,
                          AgentCounts& counts, const std::function<void()>& check) {
  if (!open)
    throw Declined{401,
                   "this agent needs its token, which the export routes cannot carry; use "
                   "weightcast, or start the agent with --no-auth"};
  if (request.method != "POST") throw Declined{405, "this route takes POST"};
  const ExportRequest asked(request.body);
  if (request.path != kStatRoute)
    return read_range(asked, exports, request.path == kRawRoute, counts, check);
  return {.body = nlohmann::json{{"sizeBytes", asked.open(exports).status().size}}.dump() + "\n"};
}

}  // namespace

WebResponse answer_route(const WebRequest& request, AgentService& service, const WaitLimits& wait) {
  const std::string& path = request.path;
  AgentCounts& counts = service.counts;
  if (path == kHealthRoute)
    return {.type = "text/plain",
            .headers = {{kProtocolHeader, std::to_string(kAgentVersions.lowest)}},
            .body = "ok\n"};
  if (path == "/metrics")
    return {.type = "text/plain; version=0.0.4", .body = metrics_of(service, wait)};
  if (path.starts_with("/v1/exports/rdma") || path.starts_with("/v1/collectives"))
    return refusal(
        501, "weightcast uses its own protocol for this; read through /v1/exports/readat/raw");
  if (path != kStatRoute && path != kRawRoute && path != kBase64Route)
    return refusal(404, "there is no such route");
  ++counts.http_requests;
  try {
    return answer_export(request, service.exports, service.open, counts, wait.check);
  } catch (const Declined& declined) {
    ++counts.http_refusals;
    return refusal(declined.status, declined.why);
  } catch (const Failure& failure) {
    ++counts.http_refusals;
    return refusal(500, failure.what());
  }
}

}  // namespace weightcast
