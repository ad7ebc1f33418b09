// Bare loops, each of which does the least that its job needs. They print their results, and throw
// Failure.
#pragma once

#include <cstdint>
#include <string>

namespace weightcast::yardsticks {

// fi_read and nothing else: 1 MiB at a time, 16 in flight, with no offers, files or digests. The
// two ends meet on a socket that is their standard input. The reader prints its seconds.
void serve_reads();
void read_bare(std::uint64_t bytes);

// One thread reads, hashes and sends a file, and one receives, checks and writes it. Their standard
// input is a TCP connection.
void send_file(const std::string& path);
void receive_file(const std::string& path);

// Our codec on one core, from memory to memory. Prints the size and the best speeds as JSON.
void time_codec(const std::string& path, std::size_t chunk_bytes, int runs);

// Making and applying the deltas from one safetensors file to another, on one core, with each chunk
// in its cache. Also making them from a base that has yet to be copied from memory and hashed.
void time_delta(const std::string& base_path, const std::string& path, std::size_t chunk_bytes,
                int runs);

// Starts so many ranks, which take the GPUs in turn, and compares our pipeline, from host memory to
// host memory, with ncclBroadcast from GPU memory to GPU memory. Prints the medians as JSON. False
// if a rank fails.
bool compare_nccl(int ranks, std::uint64_t bytes);

}  // namespace weightcast::yardsticks
