#include "commands.h"

#include <fmt/core.h>

#include "agents.h"
#include "cluster.h"
#include "fleet.h"

namespace weightcast::sim {
namespace {

void print_coverage(const decltype(Findings::struck)& struck) {
  constexpr int kPhaseCount = 9;
  fmt::print("incidents at the coordinator / elsewhere, by the member's phase\n{:14}", "");
  constexpr int kKinds = static_cast<int>(Incident::Kind::count);
  for (int kind = 0; kind < kKinds; ++kind)
    fmt::print("{:>12}", name_of(static_cast<Incident::Kind>(kind)));
  for (int phase = Incident::kJoining; phase < kPhaseCount; ++phase) {
    fmt::print("\n{:14}", name_of_phase(phase));
    for (int kind = 0; kind < kKinds; ++kind) {
      const auto count = [&](bool at_rank_0) {
        const auto found = struck.find({static_cast<Incident::Kind>(kind), phase, at_rank_0});
        return found == struck.end() ? 0 : found->second;
      };
      fmt::print("{:>12}", fmt::format("{}/{}", count(true), count(false)));
    }
  }
  fmt::print("\n");
}

// `run` gives what went wrong, if anything.
int for_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds,
              const std::function<std::string(std::uint64_t)>& run) {
  const Clock::time_point end = Clock::now() + std::chrono::seconds(seconds);
  std::uint64_t failed = 0;
  std::uint64_t seed = first;
  for (; seed < first + count && (seconds == 0 || Clock::now() < end); ++seed) {
    const std::string violation = run(seed);
    if (violation.empty()) continue;
    fmt::print("seed {} FAILED {}\n", seed, violation);
    ++failed;
  }
  fmt::print("{} of {} seeds passed\n", seed - first - failed, seed - first);
  return failed == 0 ? 0 : 1;
}

}  // namespace

int run_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds) {
  decltype(Findings::struck) struck;
  const int status = for_seeds(first, count, seconds, [&](std::uint64_t seed) {
    World world(seed, 2 + (std::mt19937_64(~seed)() % 7));
    const Script script = random_script(world);
    if (count == 1) fmt::print("{}\n", script.describe());
    const Findings findings = run_script(world, script, count == 1);
    for (const auto& [what, times] : findings.struck) struck[what] += times;
    return findings.violation.empty()
               ? ""
               : fmt::format("({}) {}", findings.violation, script.describe());
  });
  if (count > 1) print_coverage(struck);
  return status;
}

int run_live_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds) {
  return for_seeds(first, count, seconds,
                   [&](std::uint64_t seed) { return run_fleet(seed, count == 1); });
}

int run_cache_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds) {
  return for_seeds(first, count, seconds,
                   [&](std::uint64_t seed) { return run_agents(seed, count == 1); });
}

int time_crowd(std::uint64_t seed, std::uint64_t agents, bool verbose) {
  const CrowdFigures figures = run_crowd(seed, agents, {}, verbose);
  fmt::print(
      "{:.3f} of one copy, {:.3f} reads of the origin, {:.3f} times the bytes into a rack: {}\n",
      figures.copies, figures.origin_reads, figures.most_into_a_rack,
      figures.violation.empty() ? "ok" : "FAILED (" + figures.violation + ")");
  return figures.violation.empty() ? 0 : 1;
}

int run_shard_seeds(std::uint64_t first, std::uint64_t count, std::uint64_t seconds) {
  // The last one asks after 0.12 of one copy's time.
  constexpr double kMostCopies = 1.3;
  return for_seeds(first, count, seconds, [&](std::uint64_t seed) {
    const std::size_t agents = 3 + (seed % 7);
    const Shards shards{8, std::size_t{1} << (seed % 4)};
    const CrowdFigures figures = run_crowd(seed, agents, shards, count == 1);
    const std::string found =
        fmt::format("{} agents, {} at once: {:.3f} of one copy, {:.3f} reads of the origin", agents,
                    shards.at_once, figures.copies, figures.origin_reads);
    if (count == 1) fmt::print("{}\n", found);
    return figures.copies > kMostCopies || figures.origin_reads > 1 ? found : figures.violation;
  });
}

int time_racks(std::uint64_t seed, std::uint64_t members, bool verbose) {
  World world(seed, members);
  const Script script = racks_script(world, members);
  const Findings findings = run_script(world, script, verbose);
  const auto bytes = static_cast<double>(script.calls.front().content.begin()->second->size());
  fmt::print("{:.3f} of one copy, {:.3f} times the bytes into a rack, {} takeovers: {}\n",
             findings.until_published.count() * script.rate / bytes,
             static_cast<double>(findings.most_into_a_rack) / bytes, findings.takeovers,
             findings.violation.empty() ? "ok" : "FAILED (" + findings.violation + ")");
  return findings.violation.empty() ? 0 : 1;
}

int count_traffic(std::uint64_t most_members) {
  constexpr double kMostGrowth = 1.5;
  fmt::print("members  seconds  rank 0's messages  and bytes  (for each member)\n");
  Traffic least{UINT64_MAX, UINT64_MAX};
  int status = 0;
  for (std::size_t members = 16; members <= most_members; members *= 4) {
    World world(0, members);
    const Findings findings = run_script(world, healthy_script(world, members), false);
    const Traffic each{findings.at_rank_0.messages / members, findings.at_rank_0.bytes / members};
    least = {std::min(least.messages, each.messages), std::min(least.bytes, each.bytes)};
    std::string wrong = findings.violation;
    if (static_cast<double>(each.messages) > kMostGrowth * static_cast<double>(least.messages) ||
        static_cast<double>(each.bytes) > kMostGrowth * static_cast<double>(least.bytes))
      wrong += "it grows faster than the group";
    fmt::print("{:7} {:8.2f} {:18} {:10}  {}\n", members, findings.duration.count(), each.messages,
               each.bytes, wrong.empty() ? "ok" : "FAILED (" + wrong + ")");
    if (!wrong.empty()) status = 1;
  }
  return status;
}

}  // namespace weightcast::sim
