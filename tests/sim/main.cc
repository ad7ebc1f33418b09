// weightcast_sim engine FIRST_SEED [COUNT [SECONDS]]   the real engine under faults
// weightcast_sim live FIRST_SEED [COUNT [SECONDS]]     live weights under faults
// weightcast_sim cache FIRST_SEED [COUNT [SECONDS]]    the cluster cache under faults
// weightcast_sim shards FIRST_SEED [COUNT [SECONDS]]   its time for a model of several files
// weightcast_sim crowd SEED AGENTS [1]                 its time when all ask within a second
// weightcast_sim racks SEED MEMBERS [1]                its time in racks, and with 1 its log
// weightcast_sim traffic MEMBERS                       rank 0's messages and bytes, up to that size
// weightcast_sim random|large|short FIRST_SEED [COUNT] routing, with bytes as a fluid
//
// The last prints a line for each scenario: the healthy hosts' time over one copy's, and what went
// wrong. All exit with 1 if anything did. A seed always gives the same run.
#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "base/strings.h"
#include "engine/commands.h"
#include "simulator.h"

namespace weightcast::sim {
namespace {

// What the route controller may cost the healthy hosts: a fixed share, and about a second for each
// incident.
double allowance(const Scenario& scenario) {
  const auto faults = std::ranges::count_if(
      scenario.hosts, [](const Fault& f) { return f.kind != Fault::Kind::none; });
  if (scenario.hosts.size() > 100 || faults == 1) return 1.15;
  return 1.03 + (0.1 * static_cast<double>(faults));
}

bool is_fair(Slowness blame, Fault::Kind kind) {
  using enum Fault::Kind;
  switch (blame) {
    case Slowness::downlink:
      return kind == slow_down || kind == slow_both;
    case Slowness::uplink:
      return kind == slow_up || kind == slow_both;
    case Slowness::disk:
      return kind == slow_disk;
    default:
      return true;
  }
}

std::string complaint(const Scenario& scenario, const Result& result) {
  if (!result.all_finished) return result.starved ? "starved" : "did not finish";
  if (result.healthy_ratio > allowance(scenario)) return "too slow";
  for (std::size_t host = 0; host < scenario.hosts.size(); ++host) {
    if (!is_fair(result.blamed[host], scenario.hosts[host].kind)) {
      return fmt::format("host {} was blamed for its {}", host, to_string(result.blamed[host]));
    }
  }
  return result.ring_fault;
}

int run(std::span<char*> arguments) {
  const std::string_view kind = arguments.size() > 2 ? arguments[1] : "";
  const auto first = parse_unsigned(kind.empty() ? "" : arguments[2]);
  const auto count = parse_unsigned(arguments.size() > 3 ? arguments[3] : "1");
  const auto seconds = parse_unsigned(arguments.size() > 4 ? arguments[4] : "0");
  if (kind == "engine" && first && count && seconds) return run_seeds(*first, *count, *seconds);
  if (kind == "live" && first && count && seconds) return run_live_seeds(*first, *count, *seconds);
  if (kind == "cache" && first && count && seconds)
    return run_cache_seeds(*first, *count, *seconds);
  if (kind == "shards" && first && count && seconds)
    return run_shard_seeds(*first, *count, *seconds);
  if (kind == "crowd" && first && count && *count > 0 && seconds)
    return time_crowd(*first, *count, *seconds != 0);
  if (kind == "racks" && first && count && *count >= 8 && seconds)
    return time_racks(*first, *count, *seconds != 0);
  if (kind == "traffic" && first) return count_traffic(*first);
  if ((kind != "random" && kind != "large" && kind != "short") || !first || !count) {
    fmt::print(stderr,
               "usage: weightcast_sim engine|live|cache|shards|random|large|short FIRST_SEED "
               "[COUNT]\n       "
               "weightcast_sim racks|crowd SEED MEMBERS\n       weightcast_sim traffic MEMBERS\n");
    return 2;
  }
  auto* make = kind == "large" ? large_scenario : random_scenario;
  if (kind == "short") make = short_scenario;
  int status = 0;
  for (std::uint64_t seed = *first; seed < *first + *count; ++seed) {
    const Scenario scenario = make(seed);
    const Result result = simulate(scenario);
    const std::string wrong = complaint(scenario, result);
    fmt::print("{:.3f} {} {}\n", result.healthy_ratio,
               wrong.empty() ? "ok" : "FAILED (" + wrong + ")", scenario.describe());
    if (!wrong.empty()) status = 1;
  }
  return status;
}

}  // namespace
}  // namespace weightcast::sim

// NOLINTNEXTLINE(bugprone-exception-escape): a crash is the right report
int main(int argc, char** argv) {
  return weightcast::sim::run({argv, static_cast<std::size_t>(argc)});
}
