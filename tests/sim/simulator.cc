#include "simulator.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "core/ring.h"
#include "network.h"
#include "plan/route_controller.h"

namespace weightcast::sim {
namespace {

// Short, so that the ring beats once a heartbeat and its verdicts fall within a run.
constexpr Seconds kPeerTimeout = 60 * kHeartbeatPeriod;
constexpr double kJitter = 0.04;  // each step, a link loses up to this much

class Simulation {
 public:
  explicit Simulation(const Scenario& scenario)
      : scenario_(scenario),
        hosts_(static_cast<Rank>(scenario.hosts.size())),
        owners_(scenario.all_gather ? hosts_ : 1),
        random_(scenario.seed),
        network_(hosts_, owners_, scenario.bytes, 4 << 20),
        controller_(members(), static_cast<std::uint64_t>(scenario.bytes), scenario.batch_bytes()),
        finished_(hosts_) {
    std::vector<std::uint64_t> machines(hosts_);
    std::iota(machines.begin(), machines.end(), 0);
    for (Rank host = 0; host < hosts_; ++host) rings_.emplace_back(host, machines, kPeerTimeout);
  }

  Result run() {
    const double busiest = scenario_.bytes * (scenario_.all_gather ? 1 - (1.0 / hosts_) : 1);
    const double one_copy = busiest / (scenario_.rate * (1 - (kJitter / 2)));
    while (now() < 12 * one_copy && !everyone_is_done() && !controller_.starved()) step();

    Result result{.all_finished = everyone_is_done(), .starved = controller_.starved()};
    for (Rank host = 0; host < hosts_; ++host) {
      result.blamed.push_back(controller_.slowness(host));
      if (!scenario_.hosts[host].healthy()) continue;
      result.healthy_ratio =
          std::max(result.healthy_ratio, finished_[host].value_or(now()) / one_copy);
    }
    // Time for the slowest verdict: on a row of silent hosts, each found after the one before.
    for (int beats = 0; beats < 150; ++beats, steps_ += scenario_.steps_per_heartbeat) beat();
    result.ring_fault = check_rings();
    return result;
  }

 private:
  [[nodiscard]] double now() const { return steps_ * step_.count(); }

  [[nodiscard]] std::vector<RouteController::Member> members() const {
    std::vector<RouteController::Member> all(hosts_);
    for (Rank host = 0; host < hosts_; ++host) all[host] = {host, host, true, host < owners_};
    return all;
  }

  [[nodiscard]] Fault::Kind trouble(Rank host) const {
    const Fault& fault = scenario_.hosts[host];
    return now() >= fault.at && now() < fault.at + fault.lasts ? fault.kind : Fault::Kind::none;
  }

  [[nodiscard]] bool is_up(Rank host) const { return trouble(host) < Fault::Kind::killed; }

  [[nodiscard]] bool everyone_is_done() const {
    for (Rank host = 0; host < hosts_; ++host) {
      const Fault& fault = scenario_.hosts[host];
      if (!finished_[host] && (fault.kind < Fault::Kind::killed || fault.lasts < 1e9)) return false;
    }
    return true;
  }

  Network::Limits limits_of(Rank host) {
    using enum Fault::Kind;
    const Fault::Kind kind = trouble(host);
    const double jitter = 1 - (kJitter * static_cast<double>(random_() % 1000) / 1000);
    const double full = is_up(host) ? scenario_.rate * step_.count() * jitter : 0;
    const double slow = full * scenario_.hosts[host].share;
    return {.up = kind == slow_up || kind == slow_both ? slow : full,
            .down = kind == slow_down || kind == slow_both || kind == slow_disk ? slow : full,
            .disk_bound = kind == slow_disk};
  }

  void step() {
    // What was decided in the last step arrives now, or when a frozen host wakes.
    std::erase_if(undelivered_, [&](const auto& item) {
      if (is_up(item.first)) network_.set_routes(item.first, item.second);
      return is_up(item.first);
    });
    std::vector<Network::Limits> limits(hosts_);
    for (Rank host = 0; host < hosts_; ++host) limits[host] = limits_of(host);
    network_.step(limits, step_);
    ++steps_;

    for (Rank host = 0; host < hosts_; ++host) report(host);
    if (steps_ % scenario_.steps_per_heartbeat == 0) {
      controller_.tick();
      beat();
    }
    for (auto& [host, routes] : controller_.take_changes()) undelivered_[host] = std::move(routes);
  }

  void report(Rank host) {
    // A kill closes the host's connection at once. A freeze shows only when the ring says so.
    if (!is_up(host)) {
      if (trouble(host) == Fault::Kind::killed || rings_[0].health(host) == Health::dead) {
        controller_.update({.rank = host, .machine = host});
      }
      return;
    }
    if (!finished_[host] && network_.has_everything(host)) finished_[host] = now();
    if ((steps_ + (7 * static_cast<int>(host))) % scenario_.steps_per_heartbeat == 0) {
      controller_.on_heartbeat(host, network_.take_heartbeat(host, kHeartbeatPeriod));
    }
  }

  // News is passed on as soon as it is heard, so it goes round within a beat.
  void beat() {
    std::vector<std::pair<Rank, Rank>> links;
    for (Rank host = 0; host < hosts_; ++host) {
      if (!is_up(host)) continue;
      rings_[host].advance();
      for (const Rank peer : rings_[host].links()) {
        if (is_up(peer)) links.emplace_back(host, peer);
      }
    }
    for (int direction = 0; direction < 2; ++direction) {
      for (const auto& [host, peer] : links) {
        rings_[host].heard_from(peer);
        rings_[peer].heard_from(host);
        if (rings_[host].hash() == rings_[peer].hash()) continue;
        rings_[host].merge(rings_[peer].claims());
        rings_[peer].merge(rings_[host].claims());
      }
      std::ranges::reverse(links);
    }
  }

  [[nodiscard]] std::string check_rings() const {
    for (Rank host = 0; host < hosts_; ++host) {
      for (Rank other = 0; other < hosts_ && is_up(host); ++other) {
        if (rings_[host].health(other) != (is_up(other) ? Health::alive : Health::dead)) {
          return fmt::format("host {} is wrong about host {}", host, other);
        }
      }
    }
    return {};
  }

  const Scenario& scenario_;
  Seconds step_ = kHeartbeatPeriod / scenario_.steps_per_heartbeat;
  Rank hosts_;
  Rank owners_;
  std::mt19937_64 random_;
  int steps_ = 0;
  Network network_;
  RouteController controller_;
  std::vector<Ring> rings_;
  Plan undelivered_;
  std::vector<std::optional<double>> finished_;
};

}  // namespace

Result simulate(const Scenario& scenario) { return Simulation(scenario).run(); }

}  // namespace weightcast::sim
