#include "fleet.h"

#include "bandwidth.h"
#include "engine/pubsub/host_memory.h"
#include "engine/pubsub/version_writer.h"
#include "fake_links.h"
#include "live/live_coordinator.h"
#include "live/live_member.h"

namespace weightcast::sim {
namespace {

constexpr double kFleetRate = 200e3;
constexpr Seconds kFleetPeerTimeout{5};

using Weights = std::map<std::string, std::string>;

class FakeNode;

struct Fleet {
  Fleet(std::uint64_t seed, std::size_t size, bool prints)
      : world(seed, size), verbose(prints), nodes(size) {}

  void note(Rank host, std::string_view text) const {
    if (verbose) fmt::print("{:8.3f} h{} {}\n", Seconds(world.now() - began).count(), host, text);
  }
  void start(Rank host);
  void publish();
  void strike();
  [[nodiscard]] bool has_converged() const;
  void check_at_rest() const;

  World world;
  bool verbose;
  std::vector<std::unique_ptr<FakeNode>> nodes;  // by host. The publisher is on the first
  std::vector<std::string> racks = [this] {
    std::vector<std::string> names(nodes.size());
    for (const std::uint64_t count = 1 + world.below(3); std::string & name : names)
      name = std::to_string(world.below(count));
    return names;
  }();
  Bandwidth bandwidth{racks, kFleetRate, 4 * kFleetRate};
  bool is_calm = world.chance(0.2);   // nobody is late, and nothing goes wrong
  bool is_hasty = world.chance(0.5);  // versions come faster than they spread
  std::optional<Rank> firewalled;
  std::set<Rank> damaging;
  std::map<Rank, std::string> includes;
  Weights weights;
  std::map<std::int64_t, Weights> published;
  Clock::time_point began = world.now();
  int pending = 0;  // things that are still to happen
};

// Stands in for LiveHost, and for a Publisher or for a node's subscribers.
class FakeNode : Pinned {
 public:
  FakeNode(Fleet& fleet, Rank host)
      : process(std::make_shared<Process>(fleet.world, host)),
        context{
            .loop = *process,
            .self = {.host = fmt::format("h{}", host),
                     .contact = {.network = host + 1, .port = static_cast<std::uint16_t>(host)},
                     .locality = fleet.racks[host]},
            .options = {.peer_timeout = kFleetPeerTimeout},
            .log = [&fleet, host](LogLevel, const std::string& text) { fleet.note(host, text); },
            .seed = fleet.world.below(UINT64_MAX)},
        selection(fleet.includes.contains(host) ? std::vector{fleet.includes[host]}
                                                : std::vector<std::string>()),
        member(context, {{}, selection, allocator},
               {[this](TransferId id, JobRunner& jobs) {
                  return std::make_unique<FakeLinks>(links_host_, id, jobs);
                },
                [this] { check_newest(); }, [this](const Error&) { call_publisher(); }}),
        fleet_(fleet),
        host_(host),
        links_host_{
            .context = context,
            .world = world_,
            .book =
                [this](Rank to, std::size_t bytes) {
                  return fleet_.bandwidth.book(host_, host_of(to).value_or(host_), bytes,
                                               world_.now());
                },
            .dial = std::bind_front(&FakeNode::dial_link, this),
            .answers =
                [this](Rank to) {
                  return can_call(listed_host(to)) && fleet_.nodes[listed_host(to)];
                },
            .reads =
                [this](Rank to) {
                  const auto peer = host_of(to);
                  return peer && world_.reaches(host_, *peer) &&
                         !fleet_.nodes[*peer]->process->frozen;
                },
            .damages = [this] { return fleet_.damaging.contains(host_) && world_.chance(0.2); }},
        worker_(*process) {
    if (host == 0) {
      auto [ours, theirs] = World::connect(*process, *process, kFleetPeerTimeout, false);
      coordinator.emplace(context, run, std::move(theirs), [] {});
      member.subscribe(std::move(ours));
    } else {
      call_publisher();
      worker_.every(Seconds(world_.between(0.05, 2)), [this] { take_newest(); });
    }
  }
  ~FakeNode() { process->alive = false; }

  std::shared_ptr<Process> process;
  Context context;
  TensorSelection selection;
  std::shared_ptr<Allocator> allocator = std::make_shared<PrivateAllocator>();
  LiveMember member;
  std::uint64_t run = context.seed | 1U;
  std::optional<LiveCoordinator> coordinator;
  std::vector<std::weak_ptr<const Version>> versions;  // all that it has had

  void take_newest() {
    if (image_) check_bytes(*image_, *table_, number_, "has changed under its worker");
    const VersionPtr version = member.newest();
    if (!version) return;
    // As when another worker of the node still reads the old one.
    if (world_.chance(0.3))
      version->image->memory = allocator->allocate(version->image->offsets.size);
    for (const auto& chunk : version->chunks) {
      if (chunk) chunk->put_in_place(version->image->memory);
    }
    image_ = version->image;
    table_ = version->table;
    number_ = version->info.number;
    check_bytes(*image_, *table_, number_, "is wrong in memory");
  }

 private:
  void check_bytes(const Image& image, const TensorTable& table, std::int64_t number,
                   const char* wrong) const {
    const Weights& expected = fleet_.published.at(number);
    for (std::size_t at = 0; at < table.items.size(); ++at) {
      const TableItem& item = table.items[at];
      if (!selection.has(item)) continue;
      const auto bytes = image.memory->bytes().subspan(
          image.offsets.by_entry[table.entry_of(at)].value_or(0), item.size);
      if (table.items.size() != expected.size() ||
          std::string_view(bytes.data(), bytes.size()) != expected.at(item.name))
        throw std::logic_error(fmt::format("on h{}, version {} {}", host_, number, wrong));
    }
  }

  void check_newest() {
    const VersionPtr& version = member.newest();
    if (!version || (!versions.empty() && versions.back().lock() == version)) return;
    if (version->info.number < std::exchange(newest_number_, version->info.number))
      throw std::logic_error(fmt::format("h{} has gone back to version {}", host_, newest_number_));
    versions.push_back(version);
  }

  [[nodiscard]] Rank listed_host(Rank rank) const { return context.roster.at(rank).contact.port; }
  [[nodiscard]] std::optional<Rank> host_of(Rank rank) const {
    for (const auto& node : fleet_.nodes) {
      if (node && node->member.is_subscribed() && node->context.rank == rank &&
          node->context.group == context.group)
        return node->host_;
    }
    return std::nullopt;
  }
  [[nodiscard]] bool can_call(Rank host) const {
    return world_.reaches(host_, host) && fleet_.firewalled != host;
  }

  // `accept` gets null if the host has refused, or the call has timed out.
  std::shared_ptr<void> call(Rank host, Seconds period,
                             const std::function<void(FakeNode*)>& accept) {
    const auto is_silent = [this, host] {
      return !can_call(host) || (fleet_.nodes[host] && fleet_.nodes[host]->process->frozen);
    };
    return fake_call(*process, period, kFleetPeerTimeout, is_silent, [=, this](bool answered) {
      accept(answered ? fleet_.nodes[host].get() : nullptr);
    });
  }

  void call_publisher() {
    if (host_ == 0) throw std::logic_error("the publisher has lost its own member");
    calling_ = call(0, Seconds(world_.between(0.01, 0.2)), [this](FakeNode* to) {
      if (to == nullptr || !to->coordinator) {
        call_publisher();
        return;
      }
      auto [ours, theirs] = World::connect(*process, *to->process, kFleetPeerTimeout, true);
      to->coordinator->accept(std::move(theirs));
      member.subscribe(std::move(ours));
    });
  }

  std::shared_ptr<void> dial_link(Rank rank, TransferId id, std::optional<std::uint64_t> awaited,
                                  const FakeHost::Connected& done) {
    return call(listed_host(rank), 5 * world_.latency(), [=, this](FakeNode* to) {
      if (to == nullptr || to->context.rank != rank || to->context.group != context.group) {
        done(nullptr);
        return;
      }
      auto [ours, theirs] = World::connect(*process, *to->process, kFleetPeerTimeout, false);
      if (auto* const links = dynamic_cast<FakeLinks*>(to->member.links(id)))
        awaited ? links->accept_call_back(*awaited, std::move(theirs))
                : links->accept(context.rank, std::move(theirs));
      done(std::move(ours));
    });
  }

  Fleet& fleet_;
  World& world_ = fleet_.world;
  Rank host_;
  FakeHost links_host_;
  std::shared_ptr<void> calling_;
  std::int64_t newest_number_ = 0;
  // What its worker was last given.
  std::shared_ptr<Image> image_;
  std::shared_ptr<const TensorTable> table_;
  std::int64_t number_ = 0;
  Timer worker_;
};

void Fleet::start(Rank host) {
  note(host, fmt::format("starts{}{}{}", includes.contains(host) ? ", for " + includes[host] : "",
                         firewalled == host ? ", behind a firewall" : "",
                         world.blocked.count_with(host) > 0 ? ", in a blocked pair" : ""));
  nodes[host] = std::make_unique<FakeNode>(*this, host);
}

// Mostly a small step, and now and then a large one, or other tensors.
void Fleet::publish() {
  while (weights.size() < 8 || world.chance(0.05)) {
    std::string& bytes =
        weights[fmt::format("{}.{}", world.chance(0.5) ? "a" : "b", world.below(100))];
    bytes.resize(!is_calm && world.chance(0.005) ? kLiveChunkBytes + 2000 : 2 * world.below(3000));
    for (char& byte : bytes) byte = static_cast<char>(world.below(16));
  }
  if (world.chance(0.05)) weights.erase(weights.begin());
  const std::size_t one_in = world.chance(0.1) ? 2 : 200;
  for (auto& [name, bytes] : weights) {
    for (std::size_t left = bytes.size() / one_in; left > 0; --left)
      ++bytes[world.below(bytes.size()) & ~1U];
  }
  if (!nodes[0] || nodes[0]->process->frozen) return;
  FakeNode& own = *nodes[0];
  const VersionPtr last = own.member.newest();
  static ThreadPool& no_threads = *new ThreadPool;
  VersionWriter writer(own.allocator, last, no_threads, 0);
  for (const auto& [name, bytes] : weights)
    writer.add({name, "BF16", {bytes.size() / 2}, std::as_bytes(std::span(bytes))}, {});
  const std::int64_t number = std::ssize(published) + 1;
  const VersionPtr version =
      writer.finish({{own.run, last ? last->info.id.sequence + 1 : 1}, number});
  published[number] = weights;
  note(0, fmt::format("publishes version {}", number));
  own.member.hold(version);
  own.versions.push_back(version);
  if (own.coordinator) own.coordinator->publish(version->info, version->table);
  for (const auto& chunk : version->chunks) chunk->put_in_place();
}

// Each is over in the end, but for a slow link.
void Fleet::strike() {
  const auto host = static_cast<Rank>(world.below(nodes.size()));
  if (!nodes[host] || nodes[host]->process->frozen) return;
  const std::uint64_t kind = world.below(5);
  note(host,
       std::array{"is killed", "freezes", "is cut off", "damages chunks", "becomes slow"}.at(kind));
  Task undo = [] {};
  if (kind == 0) {
    nodes[host].reset();
    undo = [this, host] {
      start(host);
      if (host == 0) publish();
    };
  } else if (kind == 1) {
    nodes[host]->process->frozen = true;
    undo = [process = nodes[host]->process] { process->thaw(); };
  } else if (kind == 2) {
    ++world.cuts[host];
    undo = [this, host] { --world.cuts[host]; };
  } else if (kind == 3) {
    damaging.insert(host);
    undo = [this, host] { damaging.erase(host); };
  } else {
    bandwidth.slow_down(host, world.chance(0.7), world.chance(0.7), 0.3);
  }
  ++pending;
  world.after(Seconds(world.between(0, world.chance(0.5) ? 1 : 12)), [this, host, undo] {
    note(host, "recovers");
    undo();
    --pending;
  });
}

bool Fleet::has_converged() const {
  return pending == 0 && std::ranges::all_of(nodes, [&](const auto& node) {
           return node->member.newest() &&
                  node->member.newest()->info.id == nodes[0]->member.newest()->info.id;
         });
}

void Fleet::check_at_rest() const {
  link_cursor().deltas = {};  // a real one ends with its link
  for (const auto& node : nodes) {
    if (node != nodes[0]) node->take_newest();
    const auto kept = std::ranges::count_if(node->versions,
                                            [](const auto& version) { return !version.expired(); });
    if (kept != 1 || node->allocator->patch_bytes != 0)
      throw std::logic_error(
          fmt::format("{} is left with {} versions", node->context.self.host, kept));
  }
}

void write_fleet_script(Fleet& fleet) {
  World& world = fleet.world;
  const bool is_calm = fleet.is_calm;
  const auto at = [&](double time, const Task& task) {
    ++fleet.pending;
    world.after(Seconds(time), [&fleet, task] {
      task();
      --fleet.pending;
    });
  };
  const auto any_subscriber = [&] {
    return static_cast<Rank>(1 + world.below(fleet.nodes.size() - 1));
  };
  if (!is_calm && world.chance(0.15)) fleet.firewalled = any_subscriber();
  if (!is_calm && world.chance(0.15)) world.blocked.insert(any_subscriber(), any_subscriber());
  for (Rank host = 0; host < fleet.nodes.size(); ++host) {
    if (!is_calm && host > 0 && world.chance(0.2))
      fleet.includes[host] = world.chance(0.5) ? "a.*" : "b.*";
    at(host == 0 || is_calm || world.chance(0.7) ? 0 : world.between(0, 6),
       [&fleet, host] { fleet.start(host); });
  }
  double time = 0.5;
  for (std::uint64_t left = 1 + world.below(12); left > 0; --left)
    at(time += fleet.is_hasty ? world.between(0, 0.1) : world.between(1, 2),
       [&fleet] { fleet.publish(); });
  for (std::uint64_t left = is_calm ? 0 : world.below(6); left > 0; --left)
    at(world.between(0.55, time + 1), [&fleet] { fleet.strike(); });
  at(time + 13, [&fleet] {
    if (fleet.nodes[0] && !fleet.nodes[0]->member.newest()) fleet.publish();
  });
}

}  // namespace

std::string run_fleet(std::uint64_t seed, bool verbose) {
  // One in a hundred is large enough for trees.
  Fleet fleet(seed, seed % 100 == 99 ? 40 : 2 + (std::mt19937_64(~seed)() % 8), verbose);
  World& world = fleet.world;
  const auto run_until = [&](Seconds limit, const std::function<bool()>& is_done) {
    const Clock::time_point end = world.now() + to_duration(limit);
    while (!is_done() && world.now() < end && world.step()) {
    }
  };
  std::string violation;
  try {
    write_fleet_script(fleet);
    run_until(Seconds(200), [&] { return fleet.has_converged(); });
    if (!fleet.has_converged()) throw std::logic_error("some never got the newest version");
    run_until(2 * kFleetPeerTimeout, [] { return false; });
    fleet.check_at_rest();
    std::uint64_t most = 0;
    for (const auto& node : fleet.nodes)
      most = std::max(most, node->member.counters().wire_received);
    const std::uint64_t from_trainer = fleet.nodes[0]->member.counters().wire_sent;
    // It makes a delta for one that is behind, if no peer has kept that one's base.
    const double allowance = fleet.is_hasty ? 2 : 1.05;
    if (fleet.is_calm && static_cast<double>(from_trainer) > allowance * static_cast<double>(most))
      throw std::logic_error(
          fmt::format("the trainer has sent {} bytes, where one node took {}", from_trainer, most));
  } catch (const std::exception& error) {
    violation = error.what();
  }
  fleet.nodes.clear();
  return violation;
}

}  // namespace weightcast::sim
