#include "agents.h"

#include "fake_links.h"
#include "fake_objects.h"
#include "swarm/swarm_node.h"

namespace weightcast::sim {
namespace {

constexpr Seconds kAgentPeerTimeout{10};
constexpr Seconds kTimeToCallAgent{1};

class FakeAgent;

// The origin has the host after the last agent's, in a rack of its own.
struct Site {
  Site(std::uint64_t seed, std::vector<std::string> rack_names, double rate, double uplinks,
       bool prints)
      : world(seed, rack_names.size()),
        verbose(prints),
        racks(std::move(rack_names)),
        bandwidth(with_origin(racks), rate, uplinks * rate),
        agents(racks.size()),
        disks(racks.size()),
        wants(racks.size()) {
    for (Rank host = 0; host < racks.size(); ++host) listed.push_back(contact_of(host));
  }

  static std::vector<std::string> with_origin(std::vector<std::string> names) {
    names.emplace_back("origin");
    return names;
  }
  static Contact contact_of(Rank host) {
    return {.network = host + 1, .port = static_cast<std::uint16_t>(host)};
  }
  void note(Rank host, std::string_view text) const {
    if (verbose) fmt::print("{:8.3f} h{} {}\n", Seconds(world.now() - began).count(), host, text);
  }
  void at(double time, const Task& task) {
    ++pending;
    world.after(Seconds(time), [this, task] {
      task();
      --pending;
    });
  }
  void run_until(Seconds limit, const std::function<bool()>& is_done) {
    const Clock::time_point end = world.now() + to_duration(limit);
    while (!is_done() && world.now() < end && world.step()) {
    }
  }
  void start(Rank host);
  // The caller asks again until it has the object, after a restart of the agent too.
  void ask(Rank host, std::uint64_t object);
  void strike();
  [[nodiscard]] bool has_one_tracker() const;

  World world;
  bool verbose;
  std::vector<std::string> racks;
  Bandwidth bandwidth;
  std::vector<Contact> listed;
  std::map<std::uint64_t, TrueObjectPtr> objects;  // each even one is the base of the next
  std::vector<std::unique_ptr<FakeAgent>> agents;  // by host, as are the next two
  std::vector<std::set<std::uint64_t>> disks;
  std::vector<std::set<std::uint64_t>> wants;
  std::optional<Rank> firewalled;
  std::set<Rank> rotting;
  std::function<void(Rank)> on_met = [](Rank) {};  // one of that host's wants
  std::uint64_t origin_bytes = 0;
  std::size_t unmet_wants = 0;
  int failed_fetches = 0;
  int pending = 0;  // things that are still to happen
  Clock::time_point began = world.now();
};

// Stands in for SwarmHost and ClusterCache.
class FakeAgent : Pinned {
 public:
  FakeAgent(Site& site, Rank host)
      : process(std::make_shared<Process>(site.world, host)),
        context{.loop = *process,
                .self = {.host = fmt::format("h{}", host),
                         .contact = Site::contact_of(host),
                         .locality = site.racks[host]},
                .options = {.peer_timeout = kAgentPeerTimeout},
                .log = [&site, host](LogLevel, const std::string& text) { site.note(host, text); },
                .seed = site.world.below(UINT64_MAX)},
        site_(site),
        host_(host),
        links_host_{
            .context = context,
            .world = world_,
            .book =
                [this](Rank to, std::size_t bytes) {
                  return site_.bandwidth.book(host_, hosts_.at(to), bytes, world_.now());
                },
            .dial = std::bind_front(&FakeAgent::dial_link, this),
            .answers =
                [this](Rank to) { return can_call(host_of(to)) && site_.agents[host_of(to)]; },
            .reads =
                [this](Rank to) {
                  const auto& peer = site_.agents[hosts_.at(to)];
                  return peer && world_.reaches(host_, peer->host_) && !peer->process->frozen;
                },
            .damages = [] { return false; }},
        node_(context,
              {[this](const ObjectId& id) { return site_.disks[host_].contains(id.high); },
               std::bind_front(&FakeAgent::open_held, std::ref(site), host),
               [this](TransferId id, JobRunner& jobs) {
                 return std::make_unique<FakeLinks>(links_host_, id, jobs);
               }},
              {[this] { return site_.listed; }, std::bind_front(&FakeAgent::dial_agent, this),
               [this] { return World::connect(*process, *process, kTrackerSilence, false); }}) {}
  ~FakeAgent() { process->alive = false; }

  SwarmNode& node() { return node_; }

  void fetch(std::uint64_t number) {
    const TrueObjectPtr object = site_.objects.at(number);
    const bool has_base = number % 2 == 1 && site_.disks[host_].contains(number - 1);
    const TrueObjectPtr base = has_base ? site_.objects.at(number - 1) : nullptr;
    const auto store = fake_wanted_object(object, base);
    const auto book = [this](std::size_t bytes) {
      site_.origin_bytes += bytes;
      return site_.bandwidth.book(static_cast<Rank>(site_.agents.size()), host_, bytes,
                                  world_.now());
    };
    node_.member().fetch(
        {object->id, base ? std::optional(base->id) : std::nullopt, store,
         fake_object_destination(object,
                                 [&disk = site_.disks[host_], number] { disk.insert(number); }),
         [=, this](JobRunner& jobs, const auto& on_fetched) {
           return fake_download(*process, jobs, object, store, book, on_fetched);
         },
         [](const ChunkList&) {},
         [this, number](const std::optional<Error>& error) {
           site_.note(host_, fmt::format("{} {}", number, error ? error->cause : "is whole"));
           if (error) {
             ++site_.failed_fetches;
             process->post([this, number] { fetch(number); });
           } else {
             site_.unmet_wants -= site_.wants[host_].erase(number);
             site_.on_met(host_);
           }
         }});
  }

  std::shared_ptr<Process> process;
  Context context;

 private:
  static std::shared_ptr<ChunkStore> open_held(Site& site, Rank host, const ObjectId& id,
                                               const std::optional<ObjectId>& base) {
    if (!site.disks[host].contains(id.high)) fail(ErrorCode::source, "it is no longer held", "");
    const bool has_base = base && site.disks[host].contains(base->high);
    return fake_held_object(site.objects.at(id.high),
                            has_base ? site.objects.at(base->high) : nullptr, [&site, host, id] {
                              if (!site.rotting.contains(host) || !site.world.chance(0.1)) return;
                              site.disks[host].erase(id.high);
                              fail(ErrorCode::corrupt, "it has rotted", "");
                            });
  }

  [[nodiscard]] Rank host_of(Rank rank) const {
    return rank < context.roster.size() ? context.roster[rank].contact.port : host_;
  }
  [[nodiscard]] bool can_call(Rank host) const {
    return world_.reaches(host_, host) && (site_.firewalled != host || host == host_);
  }

  // `accept` gets null if the host has refused, or the call has timed out.
  std::shared_ptr<void> call(Rank host, Seconds timeout,
                             const std::function<void(FakeAgent*)>& accept) {
    const auto is_silent = [this, host] {
      return !can_call(host) || (site_.agents[host] && site_.agents[host]->process->frozen);
    };
    return fake_call(*process, 5 * world_.latency(), timeout, is_silent, [=, this](bool answered) {
      accept(answered ? site_.agents[host].get() : nullptr);
    });
  }

  std::shared_ptr<void> dial_agent(const Contact& contact, const SwarmNode::Connected& done) {
    return call(contact.port, kTimeToCallAgent, [this, done](FakeAgent* to) {
      if (to == nullptr) {
        done(nullptr);
        return;
      }
      auto [ours, theirs] = World::connect(*process, *to->process, kTrackerSilence, true);
      to->node_.accept(std::move(theirs));
      done(std::move(ours));
    });
  }

  std::shared_ptr<void> dial_link(Rank rank, TransferId id, std::optional<std::uint64_t> awaited,
                                  const FakeHost::Connected& done) {
    return call(host_of(rank), kAgentPeerTimeout, [=, this](FakeAgent* to) {
      if (to == nullptr || to->context.rank != rank) {
        done(nullptr);
        return;
      }
      hosts_[rank] = to->host_;
      to->hosts_[context.rank] = host_;
      auto [ours, theirs] = World::connect(*process, *to->process, kAgentPeerTimeout, false);
      if (auto* const links = dynamic_cast<FakeLinks*>(to->node_.member().links(id)))
        awaited ? links->accept_call_back(*awaited, std::move(theirs))
                : links->accept(context.rank, std::move(theirs));
      done(std::move(ours));
    });
  }

  Site& site_;
  World& world_ = site_.world;
  Rank host_;
  std::map<Rank, Rank> hosts_;  // of the ranks at the other ends of its links
  FakeHost links_host_;
  SwarmNode node_;
};

void Site::start(Rank host) {
  note(host, "starts");
  agents[host] = std::make_unique<FakeAgent>(*this, host);
  for (const std::uint64_t object : wants[host]) agents[host]->fetch(object);
}

void Site::ask(Rank host, std::uint64_t object) {
  if (disks[host].contains(object) || !wants[host].insert(object).second) return;
  ++unmet_wants;
  note(host, fmt::format("wants {}", object));
  if (FakeAgent* const agent = agents[host].get())
    agent->process->post([agent, object] { agent->fetch(object); });
}

// Each is over in the end, but for a slow link.
void Site::strike() {
  auto host = static_cast<Rank>(world.below(agents.size()));
  const auto tracks = [](const auto& agent) { return agent && agent->node().is_tracker(); };
  if (const auto tracker = std::ranges::find_if(agents, tracks);
      tracker != agents.end() && world.chance(0.3))
    host = static_cast<Rank>(tracker - agents.begin());
  if (!agents[host] || agents[host]->process->frozen) return;
  const std::uint64_t kind = world.below(7);
  note(host, std::array{"is killed", "freezes", "is cut off", "rots", "evicts all",
                        "splits the network", "becomes slow"}
                 .at(kind));
  Task undo = [] {};
  if (kind == 0) {
    agents[host].reset();
    undo = [this, host] { start(host); };
  } else if (kind == 1) {
    agents[host]->process->frozen = true;
    undo = [process = agents[host]->process] { process->thaw(); };
  } else if (kind == 2) {
    ++world.cuts[host];
    undo = [this, host] { --world.cuts[host]; };
  } else if (kind == 3) {
    rotting.insert(host);
    undo = [this, host] { rotting.erase(host); };
  } else if (kind == 4) {
    disks[host].clear();
  } else if (kind == 5) {
    for (int& side : world.sides) side = world.chance(0.5) ? 1 : 0;
    undo = [this] { std::ranges::fill(world.sides, 0); };
  } else {
    bandwidth.slow_down(host, world.chance(0.7), world.chance(0.7), 0.3);
  }
  at(world.between(0, world.chance(0.5) ? 1 : 12), [this, host, undo] {
    note(host, "recovers");
    undo();
  });
}

bool Site::has_one_tracker() const {
  return std::ranges::all_of(agents, [&](const auto& agent) {
    return agent && agent->node().member().agents() == agents.size();
  });
}

std::string random_bytes_of(World& world, std::size_t size) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(world.below(256));
  return bytes;
}

// Returns the bytes of all objects that somebody wants.
std::uint64_t write_site_script(Site& site, bool is_calm) {
  World& world = site.world;
  for (std::uint64_t number = 2; number < 6; number += 2) {
    std::string bytes =
        random_bytes_of(world, 1 + world.below(world.chance(0.2) ? 100 : 64 * kObjectChunk));
    site.objects[number] = std::make_shared<TrueObject>(number, bytes);
    for (std::size_t at = 0; at < bytes.size(); at += 200) ++bytes[at];
    site.objects[number + 1] = std::make_shared<TrueObject>(number + 1, bytes);
  }
  const auto any_host = [&] { return static_cast<Rank>(world.below(site.agents.size())); };
  if (!is_calm && world.chance(0.15)) site.firewalled = any_host();
  if (const Rank a = any_host(), b = any_host(); !is_calm && a != b && world.chance(0.15))
    world.blocked.insert(a, b);
  for (Rank host = 0; host < site.agents.size(); ++host)
    site.at(world.between(0, is_calm || world.chance(0.7) ? 0.1 : 6),
            [&site, host] { site.start(host); });
  std::uint64_t bytes = 0;
  for (const auto& [number, object] : site.objects) {
    if (number > 2 && world.chance(0.3)) continue;
    bytes += object->id.size;
    const double first = 0.1 + world.between(0, 5);
    const double spread = world.chance(0.5) ? 0.1 : 4;
    for (Rank host = 0; host < site.agents.size(); ++host) {
      if (host == 0 || world.chance(0.8))
        site.at(first + world.between(0, spread),
                [&site, host, wanted = number] { site.ask(host, wanted); });
    }
  }
  for (std::uint64_t left = is_calm ? 0 : world.below(6); left > 0; --left)
    site.at(world.between(0.2, 8), [&site] { site.strike(); });
  return bytes;
}

void check_site_at_rest(Site& site) {
  const bool can_all_meet = !site.firewalled && site.world.blocked.empty();
  site.run_until(Seconds(60), [&] { return !can_all_meet || site.has_one_tracker(); });
  if (can_all_meet && !site.has_one_tracker())
    throw std::logic_error("they have no tracker in common");
  site.run_until(Seconds(6), [] { return false; });
  for (const auto& agent : site.agents) {
    for (const auto& [number, object] : site.objects) {
      if (agent->node().member().links(number) != nullptr)
        throw std::logic_error(fmt::format("{} is left with a session", agent->context.self.host));
    }
  }
}

}  // namespace

std::string run_agents(std::uint64_t seed, bool verbose) {
  constexpr double kRate = 200e3;
  std::mt19937_64 random(~seed);
  // One in a hundred is large enough for trees.
  std::vector<std::string> racks(seed % 100 == 99 ? 40 : 1 + (random() % 8));
  for (const std::uint64_t count = 1 + (random() % 3); std::string & name : racks)
    name = std::to_string(random() % count);
  Site site(seed, racks, kRate, 4, verbose);
  const bool is_calm = site.world.chance(0.3);
  std::string violation;
  try {
    const std::uint64_t bytes = write_site_script(site, is_calm);
    site.run_until(Seconds(200), [&] { return site.pending == 0 && site.unmet_wants == 0; });
    if (site.unmet_wants > 0) throw std::logic_error("some never got what they asked for");
    if (is_calm && (site.origin_bytes != bytes || site.failed_fetches > 0))
      throw std::logic_error(
          fmt::format("the origin has sent {} bytes of {}, and {} fetches have failed",
                      site.origin_bytes, bytes, site.failed_fetches));
    if (site.failed_fetches > 0) throw std::logic_error("a fetch has failed");
    check_site_at_rest(site);
  } catch (const std::exception& error) {
    violation = error.what();
  }
  site.agents.clear();
  link_cursor().deltas = {};
  return violation;
}

CrowdFigures run_crowd(std::uint64_t seed, std::size_t agents, Shards shards, bool verbose) {
  constexpr std::size_t kHostsInRack = 32;
  constexpr double kSize = 2048.0 * kObjectChunk;
  constexpr double kSeconds = 8.6;  // as 100 GiB take at 100 Gbit/s
  std::vector<std::string> racks(agents);
  for (std::size_t host = 0; host < agents; ++host)
    racks[host] = fmt::format("rack{}", host % ((agents + kHostsInRack - 1) / kHostsInRack));
  Site site(seed, racks, kSize / kSeconds, kHostsInRack / 4.0, verbose);
  // Even numbers have no base.
  for (std::uint64_t number = 2; number <= 2 * shards.count; number += 2)
    site.objects[number] = std::make_shared<TrueObject>(
        number, random_bytes_of(site.world, static_cast<std::size_t>(kSize) / shards.count));
  std::vector<std::uint64_t> asked_for(agents);
  const auto ask_next = [&](Rank host) {
    if (asked_for[host] < shards.count) site.ask(host, 2 * ++asked_for[host]);
  };
  site.on_met = ask_next;
  for (Rank host = 0; host < agents; ++host)
    site.at(site.world.between(0, 1), [&site, host] { site.start(host); });
  site.run_until(Seconds(3), [] { return false; });
  const bool have_met = site.has_one_tracker();

  const Clock::time_point asked = site.world.now();
  for (Rank host = 0; host < agents; ++host)
    site.at(site.world.between(0, 1), [&, host] {
      for (std::size_t left = shards.at_once; left > 0; --left)
        site.at(site.world.between(0, 0.02), [&, host] { ask_next(host); });
    });
  site.run_until(Seconds(100), [&] { return site.pending == 0 && site.unmet_wants == 0; });
  CrowdFigures figures{Seconds(site.world.now() - asked).count() / kSeconds,
                       static_cast<double>(site.origin_bytes) / kSize,
                       static_cast<double>(site.bandwidth.most_into_a_rack()) / kSize};
  if (!have_met) figures.violation = "they had not met two seconds after the last had started";
  if (site.unmet_wants > 0) figures.violation = "some never got what they asked for";
  site.agents.clear();
  return figures;
}

}  // namespace weightcast::sim
