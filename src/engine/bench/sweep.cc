// The size sweep. Each size is measured from disk to disk, then from memory to memory.
#include <numeric>

#include "engine/bench/bench_group.h"

namespace weightcast {
namespace {

std::vector<std::uint64_t> sizes_of(const BenchOptions& options) {
  std::vector sizes{options.min_bytes};
  while (sizes.back() <= options.max_bytes / options.step_factor)
    sizes.push_back(sizes.back() * options.step_factor);
  return sizes;
}

class SizeSweep {
 public:
  SizeSweep(BenchGroup& group, Operation operation) : group_(group), operation_(operation) {
    for (Rank rank = 0; rank < group.participants().size(); ++rank) {
      if (operation == Operation::broadcast ? rank == group.root()
                                            : group.participants()[rank].stores)
        sources_.push_back(rank);
    }
  }

  void require_room() const {
    const std::uint64_t bytes = sizes_of(group_.options).back();
    group_.require_room([&](Rank rank) {
      return group_.weights_bytes() + (is_source(rank) ? bytes / sources_.size() : 0) +
             (gets_copy(rank) ? bytes : 0);
    });
  }

  BenchRow measure(std::uint64_t bytes) {
    count_ = bytes / sources_.size();
    const auto sources = static_cast<double>(sources_.size());
    if (is_source(group_.rank()))
      group_.scratch.write("source/" + file_of(group_.rank()), count_, group_.rank());
    // A transfer waits only so long for a member to start it.
    group_.share(true);
    const BenchRow row{
        .operation = operation_,
        .bytes = count_ * sources_.size(),
        .count = count_,
        .bus_factor = operation_ == Operation::broadcast ? 1 : (sources - 1) / sources,
        .disk = iterate(BenchMode::none),
        .memory = iterate(BenchMode::memory)};
    group_.scratch.remove("source");
    return row;
  }

 private:
  static std::string file_of(Rank rank) { return fmt::format("from-{}", rank); }
  [[nodiscard]] bool is_source(Rank rank) const {
    return std::ranges::binary_search(sources_, rank);
  }
  [[nodiscard]] bool gets_copy(Rank rank) const {
    return group_.participants()[rank].stores &&
           (operation_ == Operation::all_gather || rank != group_.root());
  }

  [[nodiscard]] std::uint64_t count_wrong() const {
    std::uint64_t wrong = 0;
    for (const Rank source : gets_copy(group_.rank()) ? sources_ : std::vector<Rank>())
      wrong += group_.scratch.count_wrong("copy/" + file_of(source), count_, source);
    return wrong;
  }

  Measurement iterate(BenchMode mode) {
    const BenchOptions& options = group_.options;
    const bool on_disk = mode == BenchMode::none;
    Measurement measurement;
    ByteCount received;
    std::uint64_t wrong = 0;  // of this member
    for (std::uint64_t i = 0; i < std::uint64_t{options.warmup_iterations} + options.iterations;
         ++i) {
      if (on_disk && is_source(group_.rank()))
        group_.scratch.forget("source/" + file_of(group_.rank()));
      const Report report = group_.transfer(operation_, mode);
      if (options.check) wrong += on_disk ? count_wrong() : report.self()->chunks_damaged;
      group_.scratch.remove("copy");
      if (i < options.warmup_iterations) continue;
      measurement.time += report.seconds / options.iterations;
      for (const NodeReport& node : report.nodes) {
        measurement.carried += node.carried;
        received += {node.bytes_received, node.wire_bytes_received};
      }
    }
    if (received.plain > 0)
      measurement.wire_share =
          static_cast<double>(received.wire) / static_cast<double>(received.plain);
    const std::vector<std::uint64_t> all = group_.share(wrong);
    if (options.check) measurement.wrong = std::reduce(all.begin(), all.end());
    return measurement;
  }

  BenchGroup& group_;
  Operation operation_;
  std::vector<Rank> sources_;
  std::uint64_t count_ = 0;  // the bytes that each of them gives
};

}  // namespace

void sweep(BenchGroup& group) {
  const BenchOptions& options = group.options;
  for (const Operation operation : options.operations) SizeSweep(group, operation).require_room();
  if (!options.weights.empty()) group.spread_weights();
  group.update();
  for (const Operation operation : options.operations) {
    if (!group.result.rows.empty()) group.pause();
    SizeSweep one(group, operation);
    for (const std::uint64_t bytes : sizes_of(options)) {
      group.result.rows.push_back(one.measure(bytes));
      group.update();
    }
  }
}

}  // namespace weightcast
