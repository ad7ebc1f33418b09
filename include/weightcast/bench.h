// Measuring a group. A benchmark works in a folder of its own, which it removes however it ends.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weightcast/options.h"

namespace weightcast {

struct BenchMember {
  std::string host;
  std::uint32_t pid = 0;
  std::string nccl_version;  // with Transport::nccl
  std::string nccl_plugin;   // the network plug-in that NCCL was told to take, or has loaded
};

struct Measurement {
  Seconds time{};  // the mean of the iterations
  // Summed over the members: bytes that differ from their source's, or where nothing is stored,
  // chunks that arrived damaged. Empty if checking is off.
  std::optional<std::uint64_t> wrong;
  Carried carried;
  double wire_share = 1;  // of the bytes that members received, as they travelled
};

struct BenchRow {
  Operation operation = Operation::broadcast;
  std::uint64_t bytes = 0;  // in all
  std::uint64_t count = 0;  // that each source gives
  double bus_factor = 1;    // the share of `bytes` that crosses the busiest link
  Measurement disk;         // from disk to disk
  Measurement memory;       // with BenchMode::memory
};

struct Bottleneck {
  enum class Part : std::uint8_t { source_disk, network, cpu, destination_disk };
  // In bytes a second. Empty where a member has no such part in a broadcast.
  struct Rates {
    std::optional<double> read;
    std::optional<double> network;
    std::optional<double> write;
  };

  std::vector<Rates> members;  // by rank
  Part part = Part::network;
  int rank = 0;
  double rate = 0;
  std::string sentence;  // all of that, for people. It is safe to print
};

// "source disk", "network", "CPU" or "destination disk".
std::string_view to_string(Bottleneck::Part part);

struct BenchResult {
  int rank = 0;
  std::vector<BenchMember> members;
  std::vector<BenchRow> rows;
  std::optional<Bottleneck> bottleneck;
};

// Every member gives the same, apart from `folder` and what TransferOptions lets each choose.
struct BenchOptions {
  std::string folder;  // on the disk to measure. TMPDIR, or /tmp, if empty
  // In place of the sweep: measure the parts of a broadcast apart, with files of `max_bytes`.
  bool bottleneck = false;

  std::vector<Operation> operations{Operation::broadcast};  // or all_gather
  std::uint64_t min_bytes = 1 << 20;
  std::uint64_t max_bytes = 256 << 20;
  std::uint32_t step_factor = 4;
  std::uint32_t iterations = 5;
  std::uint32_t warmup_iterations = 1;
  bool check = true;
  Seconds pause{};  // between operations

  TransferOptions transfer;  // its root, transport, bounds, `sync`, `timeout` and `cancellation`
  // Called on the calling thread, once the members are known and after each row.
  std::function<void(const BenchResult&)> on_update;

  // A file of real weights on rank 0, with which the files are filled in place of noise.
  std::string weights;
};

// Forms a group, and measures it. Throws Failure if anything fails, and before it starts if the
// files would not fit (limit).
BenchResult run_bench(const GroupOptions& group, const BenchOptions& options);

}  // namespace weightcast
