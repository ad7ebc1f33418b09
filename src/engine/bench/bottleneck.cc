// Measures the source's disk, the network and the destinations' disks apart. A broadcast uses them
// all at once, so it goes at the pace of the slowest.
#include "engine/bench/bench_group.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

const char* in_words(Bottleneck::Part part) {
  return std::array{"source disk", "network", "CPU", "destination disk"}.at(
      static_cast<std::size_t>(part));
}

using Limit = Bottleneck::Part;

// Long enough for the route controller to find a slow member, and to free the others from it.
constexpr Seconds kNetworkTrial{4};
// Members within this share of each other count as alike.
constexpr double kAlike = 0.85;

// A real job has one writer for each of a node's disks.
Rank first_on_its_disk(const BenchGroup& group, Rank rank) {
  const BenchGroup::Participant& own = group.participants()[rank];
  const auto is_beside = [&](const BenchGroup::Participant& participant) {
    return participant.disk == own.disk && participant.member.host == own.member.host;
  };
  if (is_beside(group.participants()[group.root()])) return group.root();
  return static_cast<Rank>(std::ranges::find_if(group.participants(), is_beside) -
                           group.participants().begin());
}

void measure_disks(BenchGroup& group, std::vector<Bottleneck::Rates>& rates) {
  const std::uint64_t bytes = group.options.max_bytes;
  const auto writes = [&](Rank rank) { return first_on_its_disk(group, rank) == rank; };
  group.require_room([&](Rank rank) { return writes(rank) ? bytes : 0; });
  group.update();
  const std::vector<Seconds> writing =
      group.share(writes(group.rank()) ? group.scratch.write("file", bytes, 0) : Seconds());
  if (group.rank() == group.root()) group.scratch.forget("file");
  const Seconds reading = group.share(group.rank() == group.root() ? group.scratch.read("file")
                                                                   : Seconds())[group.root()];
  group.scratch.remove("file");
  rates[group.root()].read = static_cast<double>(bytes) / reading.count();
  for (Rank rank = 0; rank < rates.size(); ++rank) {
    if (group.participants()[rank].stores && (rank != group.root() || rates.size() == 1))
      rates[rank].write =
          static_cast<double>(bytes) / writing[first_on_its_disk(group, rank)].count();
  }
}

// Every member sees the same reports, so all choose the same sizes.
Report measure_network(BenchGroup& group, std::vector<Bottleneck::Rates>& rates) {
  Report report;
  for (double bytes = 4 << 20; report.seconds < kNetworkTrial / 2 && bytes < 1e12;
       bytes *= std::min(16.0, kNetworkTrial / report.seconds)) {
    if (group.rank() == group.root())
      group.scratch.make_hollow("source/file", static_cast<std::uint64_t>(bytes));
    report = group.transfer(Operation::broadcast, BenchMode::memory);
    group.scratch.remove("source");
  }
  for (const NodeReport& node : report.nodes) {
    if (node.bytes_received > 0)
      rates[static_cast<Rank>(node.rank)].network =
          static_cast<double>(report.bytes) / node.seconds.count();
  }
  return report;
}

struct Suspect {
  Limit part = Limit::network;
  Rank rank = 0;
  double rate = 0;
  bool all_alike = false;
};

std::optional<Suspect> slowest(const std::vector<Bottleneck::Rates>& rates, Limit part,
                               std::optional<double> Bottleneck::Rates::* column) {
  std::vector<Suspect> all;
  for (Rank rank = 0; rank < rates.size(); ++rank) {
    if (const auto rate = rates[rank].*column) all.push_back({part, rank, *rate});
  }
  if (all.empty()) return std::nullopt;
  auto [worst, best] = std::ranges::minmax(all, {}, &Suspect::rate);
  worst.all_alike = all.size() > 1 && worst.rate > kAlike * best.rate;
  return worst;
}

// Those behind a slow member are as slow as it is, until it has been moved aside.
void refine(Suspect& network, const Report& report) {
  for (const NodeReport& node : report.nodes) {
    if (node.slow == Slowness::none || node.seconds < kAlike * report.nodes[network.rank].seconds)
      continue;
    network.rank = static_cast<Rank>(node.rank);
    network.all_alike = false;
    return;
  }
  const NodeReport& busiest = *std::ranges::max_element(report.nodes, {}, &NodeReport::cpu_bound);
  if (busiest.cpu_bound > report.seconds / 2)
    network = {Limit::cpu, static_cast<Rank>(busiest.rank), network.rate};
}

std::string sentence_for(const BenchGroup& group, const std::vector<Suspect>& suspects) {
  const auto name = [&](Rank rank) {
    return fmt::format("{} (rank {})", printable(group.participants()[rank].member.host), rank);
  };
  const auto rate = [](const Suspect& suspect) {
    return format_size(static_cast<std::uint64_t>(suspect.rate));
  };
  const Suspect& first = suspects.front();
  std::string where = "of " + name(first.rank);
  if (first.all_alike && first.part == Limit::network) where = "from " + name(group.root());
  return fmt::format("The {} {} limits the job, to {}/s{}; next comes the {}, at {}/s.",
                     in_words(first.part), where, rate(first),
                     first.all_alike ? ", and all members are about as slow" : "",
                     in_words(suspects[1].part), rate(suspects[1]));
}

}  // namespace

std::string_view to_string(Bottleneck::Part part) {
  return std::array{"source_disk", "network", "cpu", "destination_disk"}.at(
      static_cast<std::size_t>(part));
}

void find_bottleneck(BenchGroup& group) {
  std::vector<Bottleneck::Rates> rates(group.participants().size());
  measure_disks(group, rates);
  const Report report = rates.size() > 1 ? measure_network(group, rates) : Report{};
  std::vector<Suspect> suspects;
  for (const auto& [part, column] : {std::pair{Limit::source_disk, &Bottleneck::Rates::read},
                                     {Limit::network, &Bottleneck::Rates::network},
                                     {Limit::destination_disk, &Bottleneck::Rates::write}}) {
    if (const auto suspect = slowest(rates, part, column)) suspects.push_back(*suspect);
    if (suspects.back().part == Limit::network && part == Limit::network)
      refine(suspects.back(), report);
  }
  std::ranges::sort(suspects, {}, &Suspect::rate);
  const Suspect& first = suspects.front();
  const Rank rank = first.all_alike && first.part == Limit::network ? group.root() : first.rank;
  group.result.bottleneck = {rates, first.part, static_cast<int>(rank), first.rate,
                             sentence_for(group, suspects)};
}

}  // namespace weightcast
