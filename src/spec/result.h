// The result object of a transfer spec.
#pragma once

#include "spec/assignment.h"

namespace weightcast {

struct ReportedChunk {
  std::string path;  // relative
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string source;
  std::string crc;
};

// Who gave the bytes from some offset on, by path and offset.
using ChunkOrigins = std::map<std::pair<std::string, std::uint64_t>, std::string>;

// Cuts the assignment into chunks of the spec's size. Throws Failure (limit) if they are too many.
std::vector<ReportedChunk> cut_for_report(const Spec& spec, const Assignment& assignment,
                                          const ChunkOrigins& provenance);

// Reads the chunks from the temporary path. Blocks, and throws Failure (destination).
void take_crcs(const Spec& spec, std::vector<ReportedChunk>& chunks, std::size_t workers,
               const WaitLimits& wait);

std::string result_json(const Spec& spec, const Assignment& assignment,
                        const std::vector<ReportedChunk>& chunks, bool succeeded,
                        std::int64_t started_ns, const NodeReport* self);

}  // namespace weightcast
