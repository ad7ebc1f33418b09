#include "bench.h"
#include "help_text.h"
#include "shared_options.h"

namespace weightcast::cli {
namespace {

// The page cache hides a disk from a smaller file.
constexpr std::uint64_t kBottleneckBytes = 1 << 30;

Operation parse_operation(std::string text) {
  std::ranges::replace(text, '-', '_');
  if (text == "broadcast") return Operation::broadcast;
  if (text == "all_gather") return Operation::all_gather;
  refuse(
      fmt::format("'{}' is not an operation that weightcast measures", text),
      "give broadcast or all_gather; for all_reduce, alltoall and the like, which move no files, "
      "use nccl-tests");
}

void add_sweep_options(CLI::App& app, BenchOptions& options) {
  const Section sweep(app, "What to measure");
  const auto one_at_most = [](const auto& text) {
    if (parse_count(text, 0) > 1) refuse("a process is one rank", "start more tasks instead");
  };
  sweep.values("--operation", "broadcast|all_gather",
               "What to measure; may be repeated (default: broadcast)",
               [&](const auto& text) { options.operations.push_back(parse_operation(text)); });
  sweep.value("-b,--minbytes", "SIZE", "The first size (default: 1M)",
              parse_to(options.min_bytes, parse_size));
  sweep.value("-e,--maxbytes", "SIZE",
              "The last size (default: 256M). With --bottleneck, the only size (default: 1G)",
              parse_to(options.max_bytes, parse_size));
  sweep.value("-f,--stepfactor", "N", "Multiply the size by this at each step (default: 4)",
              count_to(options.step_factor, 2));
  sweep.value("-n,--iters", "N", "Timed transfers of each size (default: 5)",
              count_to(options.iterations, 1));
  sweep.value("-w,--warmup_iters", "N", "Untimed transfers before those (default: 1)",
              count_to(options.warmup_iterations, 0));
  sweep.value("-c,--check", "0|1", "Compare every copy with its source (default: 1)",
              [&](const auto& text) { options.check = parse_count(text, 0) > 0; });
  sweep.value("-t,--nthreads", "1", "Ignored; accepted so that scripts for nccl-tests work",
              one_at_most);
  sweep.value("-g,--ngpus", "0|1", "Ignored; accepted so that scripts for nccl-tests work",
              one_at_most);
  sweep.value("--weights", "FILE",
              "Fill the test files from this file on rank 0, instead of with random bytes",
              store_in(options.weights));
  sweep.value(
      "--pause", "S", "Seconds to pause between operations (default: 0)",
      [&](const auto& text) { options.pause = text == "0" ? Seconds(0) : parse_seconds(text); });
  sweep.value("--root", "R", "The rank that sends in a broadcast (default: 0)",
              count_to(options.transfer.root, 0));
}

}  // namespace

const CLI::App* add_bench_command(CLI::App& parent, BenchCommand& command) {
  CLI::App& app = *parent.add_subcommand(
      "bench", "Measure a group over a range of sizes, or find what limits it");
  app.footer(kBenchExamples);
  BenchOptions& options = command.options;
  options.operations.clear();
  const Section paths(app, "Paths");
  paths.value("DIR", "", "A folder on the disk to measure (default: TMPDIR, or /tmp)",
              store_in(options.folder));
  paths.flag("--bottleneck", options.bottleneck,
             "Measure the disks and the network separately, and name the slowest");
  add_sweep_options(app, options);
  add_forming_options(app, command.group);
  add_connection_options(app, command.group);
  add_timeout_option(app, options.transfer.timeout);
  add_transport_options(app, options.transfer.transport, options.transfer.rdma_devices,
                        &options.transfer.gpu);
  add_speed_options(app, options.transfer);
  const Section output(app, "Output");
  output.flag("--json", command.output.json, "Print the results as JSON instead of a table");
  output.flag("-q,--quiet", command.output.quiet, "Print no warnings");
  output.flag("-v,--verbose", command.output.verbose,
              "Also print who joins, and who receives from whom");
  app.callback([&app, &options] {
    if (options.operations.empty()) options.operations = {Operation::broadcast};
    // A bound that was left out gives way to the one that was given.
    if (app.count("--maxbytes") == 0)
      options.max_bytes =
          options.bottleneck ? kBottleneckBytes : std::max(options.max_bytes, options.min_bytes);
    if (app.count("--minbytes") == 0)
      options.min_bytes = std::clamp<std::uint64_t>(options.max_bytes, 1, options.min_bytes);
  });
  return &app;
}

}  // namespace weightcast::cli
