#include "spec/result.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/checksums.h"
#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "base/threads.h"
#include "core/limits.h"
#include "files/file.h"

namespace weightcast {
namespace {

// By path. Each has its peer's name for a key.
std::map<std::string, std::vector<Spec::Range>> ranges_of_peers(const Spec::Ring& ring) {
  std::map<std::string, std::vector<Spec::Range>> ranges;
  for (const Spec::Peer& peer : ring.peers) {
    if (peer.rank == ring.rank) continue;
    for (const Spec::Range& range : peer.owned)
      ranges[range.path].push_back({.start = range.start, .end = range.end, .key = peer.name});
  }
  return ranges;
}

// In a ring, the rest of a file came from the peers that own it.
std::vector<Assignment::Portion> with_peers_portions(std::vector<Spec::Range> theirs,
                                                     const Assignment::Target& target) {
  std::ranges::sort(theirs, {}, &Spec::Range::start);
  std::vector<Assignment::Portion> portions;
  std::uint64_t at = 0;
  const auto fill_until = [&](std::uint64_t end) {
    const auto add = [&](std::uint64_t until, const std::string& source) {
      if (std::min(until, end) > at)
        portions.push_back({std::exchange(at, std::min(until, end)), std::min(until, end), source});
    };
    for (const Spec::Range& range : theirs) {
      add(range.start, "peer");
      add(range.end, range.key);
    }
    add(end, "peer");
  };
  for (const Assignment::Portion& own : target.portions) {
    fill_until(own.start);
    portions.push_back(own);
    at = own.end;
  }
  fill_until(target.file.size);
  return portions;
}

std::uint32_t crc_of(const Directory& root, const ReportedChunk& chunk, std::vector<char>& buffer,
                     const WaitLimits& wait) {
  constexpr std::uint64_t kCrcSlice = 256 << 10;
  const File file = root.open_to_read(chunk.path);
  std::uint32_t crc = 0;
  for (std::uint64_t done = 0; done < chunk.size; done += buffer.size()) {
    wait.check();
    buffer.resize(std::min(kCrcSlice, chunk.size - done));
    if (!file.read_at(chunk.offset + done, buffer))
      fail_at(ErrorCode::destination, root.path(chunk.path),
              "another process has shortened this file", "let one job at a time write there");
    crc = crc32c(buffer, crc);
  }
  return crc;
}

// What came by HTTP is among the bytes received, and not among those carried.
const char* transport_path(const NodeReport* self) {
  if (self == nullptr || self->carried.rdma == 0) return "TCP_FALLBACK";
  return self->carried.tcp == 0 &&
                 self->carried.rdma >= self->wire_bytes_received + self->wire_bytes_sent
             ? "RDMA"
             : "MIXED";
}

}  // namespace

std::vector<ReportedChunk> cut_for_report(const Spec& spec, const Assignment& assignment,
                                          const ChunkOrigins& provenance) {
  std::vector<ReportedChunk> chunks;
  auto of_peers = ranges_of_peers(spec.ring.value_or(Spec::Ring{}));
  for (const Assignment::Target& target : assignment.targets) {
    const std::string& path = target.file.path;
    for (const Assignment::Portion& portion :
         spec.ring ? with_peers_portions(of_peers[path], target) : target.portions) {
      for (std::uint64_t offset = portion.start; offset < portion.end;
           offset += chunks.back().size) {
        if (chunks.size() == limits::kReportedChunks) {
          fail(ErrorCode::limit,
               fmt::format("chunkSizeBytes would pass the limit of {} chunks in a result",
                           limits::kReportedChunks),
               "raise it");
        }
        const auto after = provenance.upper_bound({path, offset});
        const bool known = after != provenance.begin() && std::prev(after)->first.first == path;
        chunks.push_back(
            {path, offset,
             std::min(spec.chunk_bytes == 0 ? UINT64_MAX : spec.chunk_bytes, portion.end - offset),
             known ? std::prev(after)->second : portion.source});
      }
    }
  }
  return chunks;
}

void take_crcs(const Spec& spec, std::vector<ReportedChunk>& chunks, std::size_t workers,
               const WaitLimits& wait) {
  const Directory root = Directory::open(spec.temp_path, ErrorCode::destination);
  in_parallel(workers, chunks.size(), [&](std::size_t i, std::vector<char>& buffer) {
    chunks[i].crc = crc_text(crc_of(root, chunks[i], buffer, wait));
  });
}

std::string result_json(const Spec& spec, const Assignment& assignment,
                        const std::vector<ReportedChunk>& chunks, bool succeeded,
                        std::int64_t started_ns, const NodeReport* self) {
  using Json = nlohmann::ordered_json;
  Json listed = Json::array();
  std::map<std::string, std::size_t> counts;
  std::uint64_t bytes = 0;
  for (const ReportedChunk& chunk : std::span(chunks).first(succeeded ? chunks.size() : 0)) {
    listed.push_back({{"chunkID", fmt::format("{}:{}:{}", chunk.source, chunk.path, chunk.offset)},
                      {"filePath", join_path(spec.temp_path, chunk.path)},
                      {"relativePath", chunk.path},
                      {"offset", chunk.offset},
                      {"size", chunk.size},
                      {"sourceID", chunk.source},
                      {"crc32c", chunk.crc}});
    ++counts[chunk.path];
    bytes += chunk.size;
  }
  Json files = Json::array();
  for (const Assignment::Target& target : assignment.targets) {
    files.push_back({{"relativePath", target.file.path},
                     {"sizeBytes", target.file.size},
                     {"chunkCount", counts[target.file.path]}});
  }
  const std::int64_t finished_ns = wall_time_ns();
  const double seconds = std::max(static_cast<double>(finished_ns - started_ns) / 1e9, 1e-6);
  const Json manifest = {{"artifactKey", spec.artifact},
                         {"logicalDigest", spec.digest},
                         {"chunkSizeBytes", spec.chunk_bytes},
                         {"generatedAt", finished_ns / 1'000'000},
                         {"files", files},
                         {"chunks", listed}};
  const Json result = {{"taskID", spec.task},
                       {"tempPath", spec.temp_path},
                       {"bytesTransferred", bytes},
                       {"chunkCount", chunks.size()},
                       {"succeededChunks", listed.size()},
                       {"failedChunks", chunks.size() - listed.size()},
                       {"throughputMBps", static_cast<double>(bytes) / (1 << 20) / seconds},
                       {"transportPath", transport_path(self)},
                       {"startedAt", started_ns / 1'000'000},
                       {"finishedAt", finished_ns / 1'000'000},
                       {"transferredChunks", listed},
                       {"solidifiedManifest", succeeded ? manifest : Json()}};
  return result.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace weightcast
