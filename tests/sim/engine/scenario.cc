#include "scenario.h"

#include <fmt/core.h>

namespace weightcast::sim {
namespace {

using Files = MemoryFolder::Files;

constexpr std::size_t kChunk = 4096;
constexpr std::array kPhases{"joining", "setup",  "receive", "await_seal",    "publish",
                             "serve",   "failed", "stop",    "await_outcome", "done"};

std::shared_ptr<const std::string> random_content(World& world, std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t at = 0; at < size; at += 64) bytes[at] = static_cast<char>(world.below(256));
  return std::make_shared<const std::string>(std::move(bytes));
}

// Names that do not compress, so that the manifest is large enough to be relayed.
void add_many_files(World& world, Files& files, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    files[fmt::format("many/{:x}{}", world.below(UINT64_MAX), std::string(200, 'x'))] =
        random_content(world, 0);
}

Files random_files(World& world, const std::string& prefix) {
  Files files;
  for (std::uint64_t i = 1 + world.below(3); i > 0; --i)
    files[fmt::format("{}{}", prefix, i)] = random_content(world, world.below(8 * kChunk));
  if (world.chance(0.1)) add_many_files(world, files, 90);
  return files;
}

// What an earlier version, or another program, has left in a destination.
Files older_files(World& world, const Files& content) {
  Files files;
  if (world.chance(0.4)) return files;
  for (const auto& [path, bytes] : content) {
    if (bytes->empty() || world.chance(0.3)) continue;
    std::string older = *bytes;
    if (world.chance(0.6)) older[world.below(older.size())] ^= 1;
    files[path] = std::make_shared<const std::string>(std::move(older));
  }
  files["notes"] = random_content(world, 10);
  return files;
}

std::shared_ptr<MemoryFolder> make_folder(World& world, const std::string& path, Files files) {
  return std::make_shared<MemoryFolder>(path, world.below(UINT64_MAX), std::move(files));
}

// Most members have the same base, and the others an older one or none.
std::vector<std::shared_ptr<MemoryFolder>> random_bases(World& world, const Files& content,
                                                        std::size_t members) {
  const auto older = [&] { return make_folder(world, "/base", older_files(world, content)); };
  std::vector bases(members, older());
  const double odd = world.chance(0.5) ? 0.4 : 0;
  for (auto& base : bases) {
    if (world.chance(odd)) base = world.chance(0.5) ? older() : nullptr;
  }
  return bases;
}

Call random_call(World& world, Transfer transfer, const std::vector<std::size_t>& machines) {
  const std::size_t size = machines.size();
  const bool gathers =
      transfer.operation == Operation::all_gather || transfer.operation == Operation::gather;
  const bool in_place = gathers && world.chance(0.4);
  if (in_place) transfer.destination = transfer.source;
  Call call{.transfer = transfer};
  call.sources.resize(size);
  call.destinations.resize(size);
  if (!gathers) call.content = random_files(world, "model/part");
  // Two members may offer the same file.
  const auto common = world.chance(0.3) ? random_content(world, kChunk + 1) : nullptr;
  for (Rank rank = 0; rank < size; ++rank) {
    Files own = gathers ? random_files(world, fmt::format("shard{}-", rank)) : Files();
    if (gathers && common) own["config"] = common;
    if (std::cmp_equal(rank, transfer.options.root) && transfer.operation == Operation::broadcast)
      own = call.content;
    const bool shares = in_place && rank > 0 && machines[rank] == machines[rank - 1];
    if (!shares) call.content.insert(own.begin(), own.end());
    call.sources[rank] = shares ? call.sources[rank - 1] : make_folder(world, transfer.source, own);
  }
  for (Rank rank = 0; rank < size; ++rank) {
    if (in_place) {
      call.destinations[rank] = call.sources[rank];
    } else if (rank > 0 && machines[rank] == machines[rank - 1]) {
      call.destinations[rank] = call.destinations[rank - 1];
    } else {
      call.destinations[rank] =
          make_folder(world, transfer.destination, older_files(world, call.content));
    }
  }
  if (world.chance(0.5)) call.bases = random_bases(world, call.content, size);
  return call;
}

Incident random_incident(World& world, const Script& script) {
  constexpr std::array kDurations{0.3, 2.0, 6.0, 20.0, 1e6};
  Incident incident{
      .kind = static_cast<Incident::Kind>(world.below(static_cast<int>(Incident::Kind::count))),
      .rank = static_cast<Rank>(world.below(script.hosts.size())),
      .call = world.below(script.calls.size()),
      .phase = static_cast<int>(world.below(kPhases.size())) - 1,
      .delay = Seconds(world.chance(0.4) ? 0 : world.between(0, world.chance(0.5) ? 0.02 : 0.5)),
      .lasts = Seconds(kDurations.at(world.below(kDurations.size())) * world.between(0.5, 1))};
  // Most of a transfer's time goes there.
  if (world.chance(0.3)) incident.phase = static_cast<int>(world.below(2));
  if (world.chance(0.2)) incident.kind = Incident::Kind::restart;
  if (incident.kind == Incident::Kind::restart)
    incident.lasts = Seconds(world.between(0, world.chance(0.7) ? 0.5 : 8));
  if (incident.kind == Incident::Kind::dawdle) incident.lasts = Seconds(world.between(0, 12));
  if (incident.phase == Incident::kJoining) incident.call = 0;
  return incident;
}

// Rank 0, and then perhaps those that take over.
void strike_coordinators(World& world, Script& script) {
  using enum Incident::Kind;
  constexpr std::array kKinds{kill, restart, freeze, partition, split};
  Incident incident = random_incident(world, script);
  incident.rank = 0;
  incident.phase = std::max(incident.phase, 0);
  for (std::uint64_t i = 1 + world.below(3); i > 0; --i) {
    incident.kind = kKinds.at(world.below(kKinds.size()));
    if (incident.kind == restart) incident.lasts = Seconds(world.between(0, 3));
    script.incidents.push_back(incident);
    incident.rank = Incident::kSuccessor;
    incident.delay = Seconds(world.between(0, world.chance(0.5) ? 0.02 : 0.5));
  }
}

}  // namespace

std::string_view name_of(Incident::Kind kind) {
  return std::array{"kill",   "restart", "freeze", "partition", "disk error", "disk hang",
                    "damage", "cancel",  "split",  "dawdle",    "slow"}
      .at(static_cast<std::size_t>(kind));
}

std::string_view name_of_phase(int phase) {
  return kPhases.at(static_cast<std::size_t>(phase) + 1);
}

Script random_script(World& world) {
  Script script{.options = {.peer_timeout = Seconds(5), .join_timeout = Seconds(8)},
                .rate = world.between(3e4, 1e6),
                .resumes = world.chance(0.3)};
  // Long names make the roster and the report large enough to be relayed.
  const std::string domain(world.chance(0.2) ? 5000 : 0, 'x');
  std::vector<std::size_t> machines;
  const double sharing = world.chance(0.3) ? 0.4 : 0;
  for (std::size_t rank = 0; rank < world.cuts.size(); ++rank) {
    machines.push_back(rank > 0 && world.chance(sharing) ? machines.back() : rank);
    script.hosts.push_back(fmt::format("n{}.{}", machines.back(), domain));
  }
  if (world.chance(0.2)) script.options.min_members = 2;

  Transfer transfer;
  for (std::uint64_t i = 0, count = 1 + world.below(3); i < count; ++i) {
    // Calls that differ only in their paths are the hard ones to tell apart.
    if (i == 0 || world.chance(0.4)) {
      constexpr std::array kOperations{Operation::broadcast, Operation::broadcast,
                                       Operation::all_gather, Operation::gather, Operation::pull};
      transfer.operation = kOperations.at(world.below(kOperations.size()));
      const bool has_root =
          transfer.operation == Operation::broadcast || transfer.operation == Operation::gather;
      transfer.options = {.root = has_root && world.chance(0.3)
                                      ? static_cast<int>(world.below(machines.size()))
                                      : 0,
                          .dry_run = world.chance(0.05),
                          .delete_extra = world.chance(0.5),
                          .chunk_size = kChunk};
    }
    const char letter = static_cast<char>('a' + i);
    transfer.source = fmt::format("/source-{}", letter);
    transfer.destination = fmt::format("/copy-{}", letter);
    if (script.resumes) transfer.options.call_id = letter;
    transfer.options.compress = static_cast<Compression>(world.below(3));
    script.calls.push_back(random_call(world, transfer, machines));
  }
  for (std::uint64_t i = world.chance(0.05) ? 0 : 1 + world.below(3); i > 0; --i)
    script.incidents.push_back(random_incident(world, script));
  if (world.chance(0.4)) strike_coordinators(world, script);
  script.stays = world.chance(0.5);
  script.racks.resize(machines.size());
  if (world.chance(0.3)) {
    for (Rank rank = 0; rank < machines.size(); ++rank)
      script.racks[rank] = fmt::format("pod{}/rack{}", machines[rank] % 2, machines[rank] % 3);
  }
  const auto any_but_rank_0 = [&] {
    return static_cast<Rank>(1 + world.below(machines.size() - 1));
  };
  if (world.chance(0.1)) script.blocked = {any_but_rank_0(), any_but_rank_0()};
  if (world.chance(0.1)) script.firewalled = any_but_rank_0();
  world.has_later_release = world.chance(0.1);
  return script;
}

Script healthy_script(World& world, std::size_t members) {
  Call call{
      .transfer = {.source = "/source", .destination = "/copy", .options = {.chunk_size = kChunk}}};
  call.sources.resize(members);
  call.content["weights"] = random_content(world, 64 * kChunk);
  add_many_files(world, call.content, 250);
  call.sources[0] = make_folder(world, "/source", call.content);
  Script script{.rate = 2.5e5};
  for (std::size_t rank = 0; rank < members; ++rank) {
    script.hosts.push_back(fmt::format("node-{:04}", rank));
    call.destinations.push_back(make_folder(world, "/copy", {}));
  }
  script.racks.resize(members);
  script.calls = {call};
  return script;
}

Script racks_script(World& world, std::size_t members) {
  constexpr std::size_t kHostsInRack = 32;
  constexpr std::size_t kChunks = 2048;
  constexpr double kSeconds = 8.6;  // as 100 GiB take at 100 Gbit/s
  Script script = healthy_script(world, members);
  script.rate = kChunks * kChunk / kSeconds;
  script.uplinks = kHostsInRack / 4.0;
  for (Rank rank = 0; rank < members; ++rank)
    script.racks[rank] =
        fmt::format("rack{}", rank % std::max<std::size_t>(members / kHostsInRack, 1));

  // The source has to live, so it is not rank 0.
  const auto root = static_cast<Rank>(members - 1);
  Call& call = script.calls.front();
  call.is_large = true;
  call.transfer.options.root = static_cast<int>(root);
  call.transfer.options.compress = Compression::never;
  call.content = {{"weights", random_content(world, kChunks * kChunk)}};
  call.sources[0] = nullptr;
  call.sources[root] = call.destinations[root] = make_folder(world, "/source", call.content);

  using enum Incident::Kind;
  const auto any_rank = [&] { return static_cast<Rank>(1 + world.below(members - 2)); };
  const auto any_time = [&] { return Seconds(kSeconds * world.between(0.2, 0.8)); };
  const auto death = [&] { return world.chance(0.5) ? kill : freeze; };
  for (std::size_t i = 0; i < std::max<std::size_t>(members / 100, 2); ++i) {
    script.incidents.push_back(
        {slow, any_rank(), 0, 0, world.chance(0.67) ? Seconds(0) : any_time()});
    Incident incident{death(), any_rank(), 0, 1, any_time(), Seconds(1e6)};
    if (i < 2) {
      incident.rank = i == 0 ? 0 : Incident::kSuccessor;
      incident.delay /= 2;
    }
    script.incidents.push_back(incident);
  }
  return script;
}

// So it is if only members are struck that have nothing which the others need.
bool Script::must_succeed() const {
  using enum Incident::Kind;
  const auto is_only_receiver = [&](Rank rank) {
    return std::ranges::count(hosts, hosts[rank]) == 1 &&
           std::ranges::all_of(calls, [&](const Call& call) {
             return call.transfer.operation == Operation::pull ||
                    (call.transfer.operation == Operation::broadcast &&
                     std::cmp_not_equal(call.transfer.options.root, rank));
           });
  };
  const auto strikes_coordinator = [](const Incident& incident) {
    return incident.rank == 0 || incident.rank == Incident::kSuccessor;
  };
  // A member has to reach its coordinator, and an owner that stores nothing has to reach a writer.
  const bool gathers = std::ranges::any_of(
      calls, [](const Call& call) { return call.transfer.operation == Operation::gather; });
  const bool has_shared_hosts = std::ranges::adjacent_find(hosts) != hosts.end();
  if (blocked && (gathers || has_shared_hosts || !incidents.empty())) return false;
  return std::ranges::all_of(incidents, [&](const Incident& incident) {
    if (incident.kind == slow) return true;
    if (incident.phase == Incident::kJoining || incident.kind == cancel || incident.kind == split ||
        (incident.kind == dawdle && options.min_members == 0))
      return false;
    // Those that it has not welcomed by then have nobody to turn to.
    if (strikes_coordinator(incident) && incident.call == 0 && incident.phase == 0 &&
        hosts[0].size() > 100)
      return false;
    // Incidents of successors get their ranks when they strike.
    return incident.rank == Incident::kSuccessor || is_only_receiver(incident.rank);
  });
}

std::string Script::describe() const {
  std::string text = fmt::format("{} members:", hosts.size());
  for (const Call& call : calls)
    text += fmt::format(" {}{}", to_string(call.transfer.operation),
                        call.transfer.options.dry_run ? " (dry)" : "");
  if (blocked) text += fmt::format("; {} and {} are blocked", blocked->first, blocked->second);
  if (firewalled) text += fmt::format("; {} is firewalled", *firewalled);
  if (options.min_members > 0) text += stays ? "; a live group with a quorum" : "; with a quorum";
  for (const Incident& incident : incidents) {
    text +=
        fmt::format("; {} of rank {} in call {}, {} +{:.3f} s, for {:.1f} s",
                    name_of(incident.kind), static_cast<int>(incident.rank), incident.call,
                    name_of_phase(incident.phase), incident.delay.count(), incident.lasts.count());
  }
  return text;
}

}  // namespace weightcast::sim
