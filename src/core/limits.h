// The stated limits. docs/reference/limits.md lists them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weightcast::limits {

inline constexpr std::uint32_t kMembers = 16'384;
inline constexpr std::size_t kLocalityLevels = 8;
inline constexpr std::size_t kLocalityBytes = 512;
inline constexpr std::size_t kSources = 64;  // of one pull
inline constexpr std::size_t kSpecBytes = std::size_t{256} << 20;
inline constexpr std::size_t kReportedChunks = 1'000'000;  // in a spec's result
inline constexpr std::uint64_t kAgentConnections = 1'024;
inline constexpr std::size_t kEntries = 10'000'000;  // files, folders and links in one transfer
inline constexpr std::size_t kNameBytes = 255;
inline constexpr std::size_t kPathBytes = 4'095;  // below the source or the destination
inline constexpr std::size_t kAllPathBytes = std::size_t{2} << 30;
inline constexpr std::size_t kDepth = 256;
inline constexpr std::uint64_t kTotalBytes = std::uint64_t{256} << 40;
inline constexpr std::size_t kMessageBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMetadataBytes = std::size_t{1} << 20;  // of a version of live weights

inline constexpr std::uint32_t kSmallestChunk = 4 << 10;
inline constexpr std::uint32_t kLargestChunk = 16 << 20;
// Besides the one short chunk that may end each file.
inline constexpr std::uint64_t kWholeChunks = kTotalBytes / kLargestChunk;
inline constexpr std::size_t kChunksPerBatch = 1'024;
inline constexpr std::size_t kStreams = 64;  // of one link
// Keeps the list of what NCCL is to carry within a message. The rest goes from member to member.
inline constexpr std::size_t kRunsPerPass = 1 << 20;

}  // namespace weightcast::limits
