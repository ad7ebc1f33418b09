#include <map>

#include "bench.h"
#include "json.h"

namespace weightcast::cli {
namespace {

std::string_view operation_name(Operation operation) {
  return operation == Operation::broadcast ? "broadcast" : "all_gather";
}

struct Bandwidths {
  Bandwidths(const BenchRow& row, const Measurement& measurement)
      : microseconds(measurement.time.count() * 1e6),
        algorithm(static_cast<double>(row.bytes) / measurement.time.count() / 1e9),
        bus(algorithm * row.bus_factor) {}

  double microseconds;
  double algorithm;  // in GB/s
  double bus;
};

double mean_bus_bandwidth(const BenchResult& result) {
  double sum = 0;
  for (const BenchRow& row : result.rows)
    sum += Bandwidths(row, row.disk).bus + Bandwidths(row, row.memory).bus;
  return sum / static_cast<double>(2 * result.rows.size());
}

std::uint64_t all_wrong(const BenchResult& result) {
  std::uint64_t wrong = 0;
  for (const BenchRow& row : result.rows)
    wrong += row.disk.wrong.value_or(0) + row.memory.wrong.value_or(0);
  return wrong;
}

void print_head(const BenchOptions& options, const BenchResult& result) {
  fmt::print(
      "# nThread 1 nGpus {} minBytes {} maxBytes {} step: {}(factor) warmup iters: {} iters: {} "
      "agg iters: 1 "
      "validation: {} graph: 0\n#\n# Using devices\n",
      options.transfer.transport == Transport::nccl ? 1 : 0, options.min_bytes, options.max_bytes,
      options.step_factor, options.warmup_iterations, options.iterations, options.check ? 1 : 0);
  for (int rank = 0; const BenchMember& member : result.members) {
    fmt::print("#  Rank {:2} Group  0 Pid {:6} on {:>10} transport {}\n", rank++, member.pid,
               printable(member.host), to_string(options.transfer.transport));
  }
}

// Parsers of this table need a decimal point in every time and rate, and no exponent.
void print_last_row(const BenchOptions& options, const BenchResult& result) {
  constexpr std::string_view kKey = "{:>11} {:>12} {:>6} {:>6} {:>5}";
  const BenchRow& row = result.rows.back();
  if (result.rows.size() == 1 || result.rows[result.rows.size() - 2].operation != row.operation) {
    const std::string names =
        fmt::format(" {:>11} {:>7} {:>7} {:>6}", "time", "algbw", "busbw", "#wrong");
    const std::string units =
        fmt::format(" {:>11} {:>7} {:>7} {:>6}", "(us)", "(GB/s)", "(GB/s)", "");
    fmt::print("#\n# {:<43}{:^35}{:^35}\n", operation_name(row.operation), "disk to disk",
               "memory to memory");
    fmt::print("#{}{}{}\n", fmt::format(kKey, "size", "count", "type", "redop", "root"), names,
               names);
    fmt::print("#{}{}{}\n", fmt::format(kKey, "(B)", "(elements)", "", "", ""), units, units);
  }
  std::string line =
      " " + fmt::format(kKey, row.bytes, row.count, "uint8", "none",
                        row.operation == Operation::broadcast ? options.transfer.root : -1);
  for (const Measurement* measurement : {&row.disk, &row.memory}) {
    const Bandwidths figures(row, *measurement);
    line +=
        fmt::format(" {:11.1f} {:7.2f} {:7.2f} {:>6}", figures.microseconds, figures.algorithm,
                    figures.bus, measurement->wrong ? std::to_string(*measurement->wrong) : "N/A");
  }
  fmt::print("{}\n", line);
}

void print_bottleneck(const BenchResult& result, const Bottleneck& bottleneck) {
  const auto shown = [](const std::optional<double>& rate) {
    return rate ? format_size(static_cast<std::uint64_t>(*rate)) + "/s" : "-";
  };
  constexpr std::string_view kLine = "{:>5} {:<20} {:>14} {:>14} {:>17}\n";
  fmt::print(kLine, "rank", "host", "source disk", "network", "destination disk");
  for (std::size_t rank = 0; rank < result.members.size(); ++rank) {
    const Bottleneck::Rates& rates = bottleneck.members[rank];
    fmt::print(kLine, rank, printable(result.members[rank].host), shown(rates.read),
               shown(rates.network), shown(rates.write));
  }
  fmt::print("{}\n", bottleneck.sentence);
}

class Samples {
 public:
  Samples(const BenchOptions& options, const BenchResult& result, const std::optional<Error>& error)
      : with_weights_(!options.weights.empty()) {
    std::map<std::string, int> ranks_on;
    int most = 0;
    for (const BenchMember& member : result.members) most = std::max(most, ++ranks_on[member.host]);
    const auto or_null = [](const std::string& text) {
      return text.empty() ? Json() : Json(printable(text));
    };
    common_ = {{"operation", options.operations.size() == 1
                                 ? Json(operation_name(options.operations.front()))
                                 : Json()},
               {"size", options.bottleneck ? Json(options.max_bytes) : Json()},
               {"transport", to_string(options.transfer.transport)},
               {"ranks", result.members.size()},
               {"ranks_per_node", most},
               {"nccl_version", or_null(result.members.front().nccl_version)},
               {"nccl_plugin", or_null(result.members.front().nccl_plugin)}};
    for (const BenchRow& row : result.rows) {
      add(row, row.disk, "disk");
      add(row, row.memory, "memory");
    }
    if (!result.rows.empty()) add("avg_busbw", mean_bus_bandwidth(result), "GB/s", Json::object());
    if (result.bottleneck) add(result, *result.bottleneck);
    object_["ok"] = !error && all_wrong(result) == 0;
    add_error(object_, error);
  }

  [[nodiscard]] std::string text() const { return object_.dump(); }

 private:
  void add(std::string_view metric, const Json& value, const char* unit, const Json& about) {
    Json sample = {{"metric", metric}, {"value", value}, {"unit", unit}};
    sample.update(common_);
    sample.update(about);
    object_["samples"].push_back(sample);
  }

  void add(const BenchRow& row, const Measurement& measurement, const std::string& kind) {
    const Json about = {{"operation", operation_name(row.operation)},
                        {"size", row.bytes},
                        {"transport", to_string(measurement.carried)}};
    const Bandwidths figures(row, measurement);
    add(kind + "_time", figures.microseconds, "us", about);
    add(kind + "_algbw", figures.algorithm, "GB/s", about);
    add(kind + "_busbw", figures.bus, "GB/s", about);
    if (with_weights_ && kind == "disk") add("disk_wire_share", measurement.wire_share, "", about);
    if (measurement.wrong)
      add(kind + "_wrong", *measurement.wrong, kind == "disk" ? "bytes" : "chunks", about);
  }

  void add(const BenchResult& result, const Bottleneck& bottleneck) {
    for (std::size_t rank = 0; rank < result.members.size(); ++rank) {
      const auto& [read, network, write] = bottleneck.members[rank];
      for (const auto& [metric, rate] :
           {std::pair{"source_disk", read}, {"network", network}, {"destination_disk", write}}) {
        if (rate)
          add(metric, *rate / 1e9, "GB/s",
              {{"rank", rank}, {"host", printable(result.members[rank].host)}});
      }
    }
    object_["bottleneck"] = {
        {"part", to_string(bottleneck.part)},
        {"rank", bottleneck.rank},
        {"host", printable(result.members[static_cast<std::size_t>(bottleneck.rank)].host)},
        {"bytes_per_second", bottleneck.rate},
        {"sentence", bottleneck.sentence}};
  }

  bool with_weights_;
  Json common_;
  Json object_ = {{"ok", true}, {"samples", Json::array()}};
};

}  // namespace

ExitStatus run_and_print(BenchCommand command) {
  BenchOptions& options = command.options;
  BenchResult result;
  options.on_update = [&](const BenchResult& so_far) {
    if (so_far.rank != 0) return;
    result = so_far;
    if (command.output.json || options.bottleneck) return;
    result.rows.empty() ? print_head(options, result) : print_last_row(options, result);
    std::ignore = std::fflush(stdout);
  };
  try {
    result = run_bench(command.group, options);
  } catch (const Failure& failure) {
    if (command.output.json && !result.members.empty())
      fmt::print("{}\n", Samples(options, result, failure.error()).text());
    throw;
  }
  const std::uint64_t wrong = all_wrong(result);
  if (result.rank == 0 && command.output.json) {
    fmt::print("{}\n", Samples(options, result, std::nullopt).text());
  } else if (result.rank == 0 && result.bottleneck) {
    print_bottleneck(result, *result.bottleneck);
  } else if (result.rank == 0) {
    if (!options.weights.empty()) {
      fmt::print("# Wire bytes           : {:.3f} of the last files'; memory to memory is noise\n",
                 result.rows.back().disk.wire_share);
    }
    fmt::print("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:.3f}\n#\n", wrong,
               wrong == 0 ? "OK" : "FAILED", mean_bus_bandwidth(result));
  }
  return wrong == 0 ? kSuccess : kFailed;
}

}  // namespace weightcast::cli
