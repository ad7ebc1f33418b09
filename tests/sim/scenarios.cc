#include <fmt/core.h>

#include <array>
#include <random>

#include "plan/link_stats.h"
#include "simulator.h"

namespace weightcast::sim {
namespace {

using Kind = Fault::Kind;

// The standard distributions differ between libraries, and a seed has to replay everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::size_t below(std::size_t bound) { return engine_() % bound; }
  double between(double low, double high) {
    return low + ((high - low) * static_cast<double>(below(1000)) / 1000);
  }

 private:
  std::mt19937_64 engine_;
};

void add_faults(Scenario& scenario, Dice& dice, std::size_t count, Kind first, Kind last) {
  const double length = scenario.bytes / scenario.rate;
  const auto kinds = static_cast<std::size_t>(last) - static_cast<std::size_t>(first) + 1;
  while (count > 0) {
    Fault& fault = scenario.hosts[1 + dice.below(scenario.hosts.size() - 1)];
    if (fault.kind != Kind::none) continue;
    --count;
    fault.kind = static_cast<Kind>(static_cast<std::size_t>(first) + dice.below(kinds));
    const bool from_the_start = fault.kind < Kind::killed && dice.below(3) > 0;
    fault.at = from_the_start ? 0 : dice.between(0.3, 0.8) * length;
  }
}

}  // namespace

std::string Scenario::describe() const {
  static constexpr std::array kNames{"healthy",   "slow down", "slow up", "slow both ways",
                                     "slow disk", "killed",    "frozen"};
  std::string text =
      fmt::format("seed {}: {} of {:.0f} s on {} hosts", seed,
                  all_gather ? "all-gather" : "broadcast", bytes / rate, hosts.size());
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    const Fault& fault = hosts[host];
    if (fault.kind == Kind::none) continue;
    text += fmt::format("; {} {} at {:.1f} s", host,
                        kNames.at(static_cast<std::size_t>(fault.kind)), fault.at);
    if (fault.lasts < 1e9) text += fmt::format(" for {:.1f} s", fault.lasts);
  }
  return text;
}

std::uint32_t Scenario::batch_bytes() const {
  std::vector<PlanMember> members(hosts.size());
  for (Rank host = 0; host < members.size(); ++host)
    members[host] = {
        .rank = host, .machine = host, .role = RelayRole::relay, .owns = all_gather || host == 0};
  return choose_granularity({static_cast<std::uint64_t>(bytes), longest_way(members)}).batch_bytes;
}

Scenario random_scenario(std::uint64_t seed) {
  Dice dice(seed);
  Scenario scenario{.seed = seed, .all_gather = dice.below(3) == 0};
  const bool large = !scenario.all_gather && dice.below(4) == 0;
  scenario.hosts.resize(large ? 34 + dice.below(67)
                              : (scenario.all_gather ? 6 : 3) + dice.below(14));
  scenario.rate = std::array{12.5e6, 50e6, 1.25e9, 12.5e9}.at(dice.below(4));
  scenario.bytes = scenario.rate * dice.between(10, 16);
  add_faults(scenario, dice, dice.below(std::min<std::size_t>(3, scenario.hosts.size() / 3) + 1),
             Kind::slow_down, Kind::frozen);
  for (Fault& fault : scenario.hosts) {
    if (fault.kind == Kind::frozen && dice.below(2) == 0) fault.lasts = dice.between(0.2, 3);
    if (fault.kind == Kind::slow_disk && dice.below(2) == 0) fault.lasts = dice.between(0.5, 1);
  }
  return scenario;
}

Scenario large_scenario(std::uint64_t seed) {
  Dice dice(seed);
  Scenario scenario{
      .seed = seed, .rate = 12.5e9, .bytes = 100.0 * (1 << 30), .hosts = std::vector<Fault>(1024)};
  add_faults(scenario, dice, 10, Kind::slow_down, Kind::slow_disk);
  add_faults(scenario, dice, 10, Kind::killed, Kind::frozen);
  return scenario;
}

Scenario short_scenario(std::uint64_t seed) {
  // A hop is its latency, and the time for which the batch is on the wire.
  constexpr Seconds kLatency{100e-6};
  Scenario scenario{
      .seed = seed, .rate = 25e9 / 8, .bytes = 1 << 30, .hosts = std::vector<Fault>(1024)};
  scenario.steps_per_heartbeat = static_cast<int>(
      kHeartbeatPeriod / (kLatency + Seconds(scenario.batch_bytes() / scenario.rate)));
  return scenario;
}

}  // namespace weightcast::sim
