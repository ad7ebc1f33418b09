#include "spec/spec.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "core/limits.h"
#include "core/manifest.h"
#include "wire/opening.h"

namespace weightcast {
namespace {

constexpr std::int64_t kMostSpecStreams = 256;

// A value and the way to it. Go writes null for an empty list, so null counts as absent.
class Field {
 public:
  Field(const nlohmann::json* value, std::string key)
      : value_(value != nullptr && value->is_null() ? nullptr : value), key_(std::move(key)) {}

  [[nodiscard]] bool present() const { return value_ != nullptr; }
  [[nodiscard]] const std::string& key() const { return key_; }
  [[noreturn]] void refuse(std::string_view problem) const { fail_spec(key_, problem); }

  Field operator[](const char* name) const {
    if (present() && !value_->is_object()) refuse("is not an object");
    return {present() && value_->contains(name) ? &value_->at(name) : nullptr,
            key_.empty() ? name : key_ + "." + name};
  }

  [[nodiscard]] std::vector<Field> items() const {
    if (present() && !value_->is_array()) refuse("is not a list");
    std::vector<Field> fields;
    for (std::size_t i = 0; present() && i < value_->size(); ++i)
      fields.emplace_back(&value_->at(i), fmt::format("{}[{}]", key_, i));
    return fields;
  }

  [[nodiscard]] std::string text(const std::string& otherwise = {}) const {
    if (present() && !value_->is_string()) refuse("is not a string");
    const std::string found = present() ? value_->get<std::string>() : "";
    if (found.find('\0') != std::string::npos) refuse("holds a NUL byte");
    return found.empty() ? otherwise : found;
  }

  [[nodiscard]] std::string required_text() const {
    if (text().empty()) refuse("is missing or empty");
    return text();
  }

  [[nodiscard]] bool flag(bool otherwise = false) const {
    if (present() && !value_->is_boolean()) refuse("is not true or false");
    return present() ? value_->get<bool>() : otherwise;
  }

  [[nodiscard]] double number() const {
    if (present() && !value_->is_number()) refuse("is not a number");
    return present() ? value_->get<double>() : 0;
  }

  // Every value in range is exact as a double.
  [[nodiscard]] std::int64_t whole(std::int64_t least, std::int64_t most) const {
    const double value = number();
    if (value != std::floor(value) || value < static_cast<double>(least) ||
        value > static_cast<double>(most))
      refuse(fmt::format("is not a whole number from {} to {}", least, most));
    return static_cast<std::int64_t>(value);
  }

  [[nodiscard]] std::uint64_t bytes() const {
    return static_cast<std::uint64_t>(whole(0, limits::kTotalBytes));
  }

  [[nodiscard]] std::string relative_path() const {
    std::string path = text();
    while (path.starts_with("./")) path.erase(0, 2);
    try {
      if (!path.empty()) check_entry({.path = path});
    } catch (const Failure& failure) {
      refuse(fmt::format("is '{}', and {}", path, failure.error().cause));
    }
    return path;
  }

 private:
  const nlohmann::json* value_;
  std::string key_;
};

nlohmann::json parse_json(std::string_view saved) {
  try {
    return nlohmann::json::parse(to_utf8(saved));  // which skips a byte order mark
  } catch (const nlohmann::json::exception& error) {
    // What it read last is left out, since that may be an endpoint's password.
    const std::string_view what = error.what();
    const std::size_t start = what.find("] ") + 2;
    fail_spec("",
              fmt::format("is not JSON: {}", what.substr(start, what.find("; last read") - start)));
  }
}

std::vector<Spec::Range> ranges_in(const Field& list) {
  std::vector<Spec::Range> ranges;
  for (const Field& item : list.items()) {
    Spec::Range range{item["relativePath"].relative_path(), item["start"].bytes(),
                      item["end"].bytes(), item.key()};
    if (range.end < range.start) item["end"].refuse("is before the start");
    if (range.end > range.start) ranges.push_back(std::move(range));
  }
  return ranges;
}

// A URL, HOST:PORT, or a bare host.
Url server_at(const Field& field) {
  std::string text(trim(field.text()));
  const bool is_url = text.find("://") != std::string::npos;
  if (!is_url && std::ranges::count(text, ':') > 1 && !text.starts_with('['))
    text = "[" + text + "]";
  if (!is_url && (text.find(':') == std::string::npos || text.ends_with(']')))
    text += ":" + environment_variable("AGENT_PORT").value_or(std::to_string(kAgentPort));
  const auto url = Url::parse(is_url ? text : "http://" + text);
  if (!url || !url->login.empty() || !url->query.empty())
    field.refuse("is not a plain http URL, HOST:PORT or host");
  return *url;
}

Spec::Segment segment_in(const Field& item, Spec::Mode mode) {
  const Field endpoint = item["sourceEndpoint"];
  Spec::Segment segment{
      .id = item["sourceID"].text(endpoint["sourceID"].text(endpoint["nodeName"].text())),
      .path = endpoint["path"].required_text()};
  if (item["weight"].number() > 0) segment.weight = item["weight"].number();
  if (!endpoint["endpoint"].text().empty()) segment.server = server_at(endpoint["endpoint"]);
  if (mode == Spec::Mode::all_gather ||
      (mode == Spec::Mode::single_source && !item["byteRanges"].items().empty()))
    segment.ranges = ranges_in(item["byteRanges"]);
  return segment;
}

Spec::Ring ring_in(const Field& collective, const std::string& task) {
  if (!collective.present()) collective.refuse("is missing, and PARTIAL_PULL_ALLGATHER needs it");
  if (collective["mode"].text("RING") != "RING") collective["mode"].refuse("is not RING");
  const Field own = collective["ring"];
  Spec::Ring ring{.session = collective["sessionID"].text(task),
                  .size = static_cast<int>(own["worldSize"].whole(1, limits::kMembers))};
  ring.rank = static_cast<int>(own["rank"].whole(0, ring.size - 1));
  if (ring.session.empty()) collective["sessionID"].refuse("is missing, and so is taskID");
  for (const Field& item : collective["peers"].items()) {
    Spec::Peer peer{.name = item["nodeName"].text(),
                    .rank = static_cast<int>(item["rank"].whole(0, ring.size - 1)),
                    .owned = ranges_in(item["ownedRanges"])};
    const std::string host =
        item["endpoint"].text().empty() ? peer.name : server_at(item["endpoint"]).bare_host();
    if (std::ranges::count(ring.peers, peer.rank, &Spec::Peer::rank) > 0)
      item["rank"].refuse("is that of an earlier peer");
    if (peer.rank == 0) ring.first_host = host;
    ring.peers.push_back(std::move(peer));
  }
  if (ring.rank == 0 && ring.first_host.empty()) ring.first_host = "localhost";
  if (ring.first_host.empty())
    collective["peers"].refuse("has no endpoint for rank 0, where the peers meet");
  return ring;
}

Spec::Mode mode_in(const Field& field) {
  const std::string mode = field.text();
  if (mode == "SINGLE_SOURCE_DIRECT") return Spec::Mode::single_source;
  if (mode == "DIRECT_STRIPED") return Spec::Mode::striped;
  if (mode != "PARTIAL_PULL_ALLGATHER")
    field.refuse("is not SINGLE_SOURCE_DIRECT, DIRECT_STRIPED or PARTIAL_PULL_ALLGATHER");
  return Spec::Mode::all_gather;
}

std::vector<Spec::File> files_in(const Field& list) {
  std::vector<Spec::File> files;
  std::set<std::string> paths;
  for (const Field& item : list.items()) {
    const Field path = item["relativePath"];
    files.push_back({path.relative_path(), item["sizeBytes"].bytes(), item["required"].flag(true)});
    if (files.back().path.empty()) path.refuse("is missing or empty");
    if (!paths.insert(files.back().path).second) path.refuse("is that of an earlier file");
  }
  for (const std::string& path : paths) {
    const auto below = paths.lower_bound(path + "/");
    if (below != paths.end() && path_below(path, *below))
      list.refuse(fmt::format("has '{}' as a file and as a folder", path));
  }
  return files;
}

}  // namespace

void fail_spec(const std::string& key, std::string_view problem) {
  fail(ErrorCode::usage, fmt::format("{} {}", key.empty() ? "the spec" : key, problem),
       "correct the spec");
}

Spec Spec::parse(std::string_view text) {
  const nlohmann::json json = parse_json(text);
  if (!json.is_object()) fail_spec("", "is not a JSON object");
  const Field root(&json, "");
  const Field manifest = root["logicalManifest"];
  Spec spec{.task = root["taskID"].text(),
            .artifact = root["artifactKey"].text(manifest["artifactKey"].text()),
            .digest = manifest["digest"].text(),
            .mode = mode_in(root["transferMode"]),
            .files = files_in(manifest["files"]),
            .temp_path = root["targetTempPath"].required_text(),
            .final_path = root["targetFinalPath"].text(),
            .chunk_bytes = root["chunkSizeBytes"].number() > 0 ? root["chunkSizeBytes"].bytes() : 0,
            .crc = root["enableChunkCRC32C"].flag(),
            .preserve = root["preserveExisting"].flag()};
  if (const auto streams = root["parallelism"].whole(0, INT32_MAX); streams > 0)
    spec.streams = static_cast<std::size_t>(std::min(streams, kMostSpecStreams));
  if (const auto retries = root["retryLimit"].whole(0, INT32_MAX - 1); retries > 0)
    spec.retries = static_cast<int>(retries);
  if (const auto seconds = root["timeoutSeconds"].whole(0, INT32_MAX); seconds > 0)
    spec.timeout = Seconds(static_cast<double>(seconds));

  const Field segments = root["sourceSegments"];
  for (const Field& item : segments.items()) spec.segments.push_back(segment_in(item, spec.mode));
  if (spec.segments.size() > limits::kSources)
    segments.refuse(fmt::format("is past the limit of {} sources", limits::kSources));
  if (spec.segments.empty() && (spec.mode != Mode::all_gather || spec.files.empty()))
    segments.refuse("is missing or empty");
  if (spec.mode != Mode::all_gather) return spec;

  spec.ring = ring_in(root["collectiveSpec"], spec.task);
  const auto self = std::ranges::find(spec.ring->peers, spec.ring->rank, &Peer::rank);
  const bool owns =
      spec.ring->size == 1 || (self != spec.ring->peers.end() && !self->owned.empty());
  if (owns && std::ranges::all_of(spec.segments, [](const Segment& each) {
        return !each.ranges || each.ranges->empty();
      })) {
    fail_spec("sourceSegments[0].byteRanges",
              "is missing, and PARTIAL_PULL_ALLGATHER needs it of a peer that owns ranges");
  }
  return spec;
}

}  // namespace weightcast
