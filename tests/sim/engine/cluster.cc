#include "cluster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bandwidth.h"
#include "fake_transfer.h"
#include "invariants.h"

namespace weightcast::sim {
namespace {

using Connected = FakeHost::Connected;

class FakeMember;

// Host names may be padded to thousands of bytes.
std::string without_domains(std::string text) {
  text.erase(std::ranges::unique(text, [](char a, char b) { return a == 'x' && b == 'x'; }).begin(),
             text.end());
  return text;
}

// What outlasts a member's processes.
struct Machine {
  std::unique_ptr<FakeMember> member;  // null while none is running
  bool disk_fails = false;
  bool damages = false;
  bool was_struck = false;
  Seconds dawdles{};  // before its next call
  Clock::time_point published_at;
  bool is_lost = false;  // frozen for ever, so the run does not wait for it
};

struct Cluster {
  void start(Rank rank, std::size_t call);
  void strike(const Incident& incident);
  void note(Rank rank, std::string_view text) const;
  void check_waits() const;
  [[nodiscard]] bool have_the_healthy_published() const {
    return std::ranges::count_if(machines, [](const Machine& machine) {
             return !machine.was_struck && machine.published_at == Clock::time_point();
           }) <= 1;  // the source
  }

  World& world;
  Script& script;  // whose incidents get the ranks that they have struck
  bool verbose = false;
  Bandwidth bandwidth{script.racks, script.rate, script.rate* script.uplinks};
  Invariants invariants{script};
  std::vector<Machine> machines = std::vector<Machine>(script.hosts.size());
  std::vector<Incident> incidents = script.incidents;  // that are still to come
  std::size_t running = machines.size();               // members that are, or will be again
  std::set<Rank> changed;                              // whose stores have, in this step
  Clock::time_point began = world.now();
  Clock::time_point last_disturbed = began;
  std::optional<Clock::time_point> first_call;
  Findings findings;
};

// Stands in for MemberHost and for the user's program, which makes each call of the script until
// it is out of the group.
class FakeMember final : public Platform {
 public:
  FakeMember(Cluster& cluster, Rank rank, std::size_t first_call)
      : process(std::make_shared<Process>(cluster.world, rank)),
        call(first_call),
        cluster_(cluster),
        context_{.loop = *process,
                 .rank = rank,
                 .size = static_cast<std::uint32_t>(cluster.machines.size()),
                 .self = {.host = cluster.script.hosts[rank],
                          .pid = 1,
                          .contact = {.network = stable_hash(cluster.script.hosts[rank]),
                                      .port = static_cast<std::uint16_t>(rank),
                                      .addresses = {{.ip = "10.0.0.1"}}},
                          .locality = cluster.script.racks[rank]},
                 .options = cluster.script.options,
                 .log = [&cluster, rank](LogLevel,
                                         const std::string& text) { cluster.note(rank, text); },
                 .restartable = true,
                 .stays = cluster.script.stays,
                 .seed = world_.below(UINT64_MAX)},
        host_{.context = context_,
              .world = world_,
              .rate = cluster.script.rate,
              .book =
                  [&cluster, rank](Rank to, std::size_t bytes) {
                    return cluster.bandwidth.book(rank, to, bytes, cluster.world.now());
                  },
              .dial = std::bind_front(&FakeMember::dial_link, this),
              .answers = [this](Rank to) { return can_call(to) && cluster_.machines[to].member; },
              .reads =
                  [this](Rank to) {
                    const auto& peer = cluster_.machines[to].member;
                    return world_.reaches(context_.rank, to) && peer && !peer->process->frozen;
                  },
              .disk_fails = [&machine = cluster.machines[rank]] { return machine.disk_fails; },
              .damages = [&machine = cluster.machines[rank],
                          &world = world_] { return machine.damages && world.chance(0.3); },
              .on_store_changed =
                  [&cluster, rank] {
                    cluster.changed.insert(rank);
                    cluster.note(rank, "publishes");
                    cluster.machines[rank].published_at = cluster.world.now();
                  }} {
    process->after_step = [this] { invite_incidents(); };
    process->run_after(Seconds(world_.between(0, 0.05)), [this] { member.start(); });
  }
  ~FakeMember() override { process->alive = false; }

  // Every other try is at some other member, as the real one searches beside calling rank 0.
  void call_coordinator(Seconds pause, const std::optional<Contact>& referred) override {
    const auto on_connected = [this](std::unique_ptr<Connection> connection) {
      connection ? member.on_connected(std::move(connection))
                 : call_coordinator(Seconds(0.1), std::nullopt);
    };
    auto rank = static_cast<Rank>(++tries_ % 2 == 0 ? world_.below(context_.size) : 0);
    if (referred) rank = referred->port;
    joining_ = process->schedule(pause, [this, on_connected, rank] {
      joining_ = call_member(Purpose::join, rank, Seconds(1), on_connected);
    });
  }
  void stop_calling() override { joining_.reset(); }
  World::Ends connect_to_self() override {
    return World::connect(*process, *process, context_.options.peer_timeout, true);
  }
  [[nodiscard]] std::optional<Error> trouble() const override {
    return joining_ ? std::optional(Error{}) : std::nullopt;
  }
  std::shared_ptr<void> dial(Purpose purpose, Rank rank, const Contact& /*contact*/,
                             OnDialed done) override {
    return call_member(
        purpose, rank,
        purpose == Purpose::claim ? ClaimExchange::kTimeToDial : context_.options.peer_timeout,
        [this, rank, done](std::unique_ptr<Connection> connection) {
          const bool refused = !connection && can_call(rank) && !is_frozen(rank);
          done(std::move(connection), refused);
        });
  }
  void on_progress(const Progress& /*progress*/) override {}
  void on_presence(Rank /*rank*/, Health /*health*/) override {}
  void on_absent(Rank /*rank*/) override {}
  void on_left() override {}

  void on_answer(Answer answer) override {
    const Script& script = cluster_.script;
    const Rank rank = context_.rank;
    const bool must_succeed = script.must_succeed() && !cluster_.machines[rank].was_struck;
    if (const auto* report = std::get_if<Report>(&answer)) {
      cluster_.note(rank, fmt::format("call {} has ended: {}", call,
                                      report->error ? report->error->cause : "no error"));
      cluster_.invariants.check_report(rank, script.calls[call++], *report, must_succeed);
    } else if (const auto* error = std::get_if<Error>(&answer)) {
      cluster_.note(rank, error->cause);
      if (must_succeed) throw std::logic_error("a healthy member could not join: " + error->cause);
    }
    const Seconds pause =
        std::exchange(cluster_.machines[rank].dawdles, {}) + Seconds(world_.between(0, 0.05));
    waits_since = world_.now() + to_duration(pause);
    process->run_after(pause, [this] { go_on(); });
  }

  [[nodiscard]] std::uint64_t epoch() const { return context_.epoch.number; }
  [[nodiscard]] int phase() const {
    if (member.phase() == GroupMember::Phase::joining) return Incident::kJoining;
    return static_cast<int>(member.session() != nullptr ? member.session()->phase()
                                                        : TransferSession::Phase::done);
  }

  std::shared_ptr<Process> process;
  std::size_t call;
  Clock::time_point waits_since = process->now();

 private:
  using Accept = std::function<void(FakeMember&, std::unique_ptr<Connection>)>;
  using IsFor = std::function<bool(FakeMember&)>;

  void go_on() {
    if (call == cluster_.script.calls.size() || member.phase() == GroupMember::Phase::left) {
      member.leave(make_error(ErrorCode::member_lost, "it has closed its group", ""));
      --cluster_.running;
      cluster_.machines[context_.rank].member.reset();
      return;
    }
    const Call& next = cluster_.script.calls[call];
    if (!cluster_.first_call) cluster_.first_call = world_.now();
    member.begin(next.transfer, [&](TransferId id, JobRunner& jobs, Send send) {
      return std::make_unique<FakeTransfer>(host_, next, id, jobs, std::move(send));
    });
  }

  void invite_incidents() {
    const bool has_taken_over =
        context_.epoch.number > struck_in_epoch_ && member.coordinator() != nullptr;
    const auto due = std::ranges::find_if(cluster_.incidents, [&](const Incident& incident) {
      if (incident.rank == Incident::kSuccessor) return has_taken_over;
      return incident.rank == context_.rank && incident.call == call && phase() >= incident.phase &&
             (member.session() != nullptr || phase() == Incident::kJoining);
    });
    if (due == cluster_.incidents.end()) return;
    Incident incident = *due;
    cluster_.incidents.erase(due);
    if (std::exchange(incident.rank, context_.rank) == Incident::kSuccessor) {
      struck_in_epoch_ = context_.epoch.number;
      cluster_.script.incidents.push_back(incident);
    }
    world_.after(incident.delay, [&cluster = cluster_, incident] { cluster.strike(incident); });
  }

  [[nodiscard]] bool is_frozen(Rank rank) const {
    const auto& other = cluster_.machines[rank].member;
    return other && other->process->frozen;
  }

  [[nodiscard]] bool can_call(Rank rank) const {
    return world_.reaches(context_.rank, rank) && cluster_.script.firewalled != rank;
  }

  std::shared_ptr<void> call_member(Purpose purpose, Rank rank, Seconds timeout, Connected done) {
    const auto is_for = [purpose, group = context_.group](FakeMember& to) {
      if (purpose == Purpose::join) return to.member.takes_joiners();
      return purpose == Purpose::relay || to.context_.group == group ||
             to.member.phase() == GroupMember::Phase::joining;
    };
    return connect(
        rank, purpose == Purpose::join, timeout, std::move(done), is_for,
        [purpose, from = context_.rank](FakeMember& to, std::unique_ptr<Connection> connection) {
          to.member.accept(purpose, from, std::move(connection));
        });
  }

  std::shared_ptr<void> dial_link(Rank rank, TransferId id, std::optional<std::uint64_t> awaited,
                                  Connected done) {
    return connect(
        rank, false, context_.options.peer_timeout, std::move(done),
        [group = context_.group](FakeMember& to) { return to.context_.group == group; },
        [id, awaited, from = context_.rank](FakeMember& to,
                                            std::unique_ptr<Connection> connection) {
          const TransferSession* session = to.member.session();
          if (session == nullptr || session->id() != id) return;
          auto& io = dynamic_cast<FakeLinks&>(session->io().links());
          awaited ? io.accept_call_back(*awaited, std::move(connection))
                  : io.accept(from, std::move(connection));
        });
  }

  // A host that is down refuses at once, and one that is frozen or cut off lets the call time out.
  std::shared_ptr<void> connect(Rank rank, bool is_counted, Seconds timeout, Connected done,
                                IsFor is_for, Accept accept) {
    const auto timer = std::make_shared<Timer>(*process);
    const auto deadline = world_.now() + to_duration(timeout);
    timer->every(world_.latency() * 10, [=, this, timer = timer.get()] {
      FakeMember* const to = cluster_.machines[rank].member.get();
      const bool is_silent = !can_call(rank) || is_frozen(rank);
      if (is_silent && world_.now() < deadline) return;
      timer->cancel();
      if (is_silent || to == nullptr || !is_for(*to)) {
        done(nullptr);
        return;
      }
      auto [ours, theirs] =
          World::connect(*process, *to->process, context_.options.peer_timeout, is_counted);
      accept(*to, std::move(theirs));
      done(std::move(ours));
    });
    return timer;
  }

  Cluster& cluster_;
  World& world_ = cluster_.world;
  Context context_;
  FakeHost host_;
  std::shared_ptr<void> joining_;
  std::uint64_t tries_ = 0;
  std::uint64_t struck_in_epoch_ = 0;

 public:
  GroupMember member{context_, *this};
};

void Cluster::start(Rank rank, std::size_t call) {
  machines[rank].member = std::make_unique<FakeMember>(*this, rank, call);
}

void Cluster::note(Rank rank, std::string_view text) const {
  if (!verbose) return;
  fmt::print("{:9.4f} rank {}: {}\n", Seconds(world.now() - began).count(), rank,
             without_domains(std::string(text)));
}

void Cluster::strike(const Incident& incident) {
  using Kind = Incident::Kind;
  const Rank rank = incident.rank;
  Machine& machine = machines[rank];
  if (!machine.member || machine.is_lost) return;
  note(rank, fmt::format("*** {} in phase {}", name_of(incident.kind),
                         name_of_phase(machine.member->phase())));
  ++findings.struck[{incident.kind, machine.member->phase(),
                     machine.member->member.coordinator() != nullptr}];
  machine.was_struck = true;
  last_disturbed = world.now();
  const std::shared_ptr<Process> process = machine.member->process;
  const auto later = [&](const Task& heal) {
    world.after(incident.lasts, [this, rank, heal] {
      note(rank, "*** that is over");
      last_disturbed = world.now();
      heal();
    });
  };
  const bool for_ever = incident.lasts > Seconds(1000);
  if (incident.kind == Kind::kill || incident.kind == Kind::restart) {
    const std::size_t call =
        script.resumes ? std::min(machine.member->call, script.calls.size() - 1) : 0;
    machine.member.reset();
    incident.kind == Kind::kill ? void(--running)
                                : later([this, rank, call] { start(rank, call); });
  } else if (incident.kind == Kind::freeze && !std::exchange(process->frozen, true)) {
    if (for_ever) --running;
    machine.is_lost = for_ever;
    later([process] { process->thaw(); });
  } else if (incident.kind == Kind::partition) {
    ++world.cuts[rank];
    later([this, rank] { --world.cuts[rank]; });
  } else if (incident.kind == Kind::split) {
    for (Rank other = 0; other < machines.size(); ++other)
      world.sides[other] = other == rank || world.chance(0.4) ? 1 : 0;
    later([this] { std::ranges::fill(world.sides, 0); });
  } else if (incident.kind == Kind::dawdle) {
    machine.dawdles = incident.lasts;
  } else if (incident.kind == Kind::slow) {
    const std::uint64_t way = world.below(3);
    bandwidth.slow_down(rank, way != 0, way != 1, 0.25);
  } else if (incident.kind == Kind::disk_hang) {
    process->disk_stuck = true;
    later([process] { process->release_disk(); });
  } else if (incident.kind == Kind::cancel) {
    process->post([&member = machine.member->member] {
      member.cancel(make_error(ErrorCode::cancelled, "interrupted", ""));
    });
  } else if (incident.kind != Kind::freeze) {
    bool& fault = incident.kind == Kind::disk_error ? machine.disk_fails : machine.damages;
    fault = true;
    later([&fault] { fault = false; });
  }
}

// The longest chain of timeouts, and the time for the bytes at the lowest rate.
void Cluster::check_waits() const {
  const Seconds bound =
      script.options.join_timeout + (4 * script.options.peer_timeout) + Seconds(30);
  for (const Machine& machine : machines) {
    if (!machine.member || machine.member->process->frozen ||
        world.now() - std::max(machine.member->waits_since, last_disturbed) < bound)
      continue;
    const MemberStatus status = machine.member->member.describe();
    throw std::logic_error(fmt::format("rank {} hangs in phase {}, waiting for {}", status.rank,
                                       name_of_phase(machine.member->phase()),
                                       without_domains(status.waits_for)));
  }
}

}  // namespace

Findings run_script(World& world, Script script, bool verbose) {
  if (script.blocked) world.blocked.insert(script.blocked->first, script.blocked->second);
  Cluster cluster{world, script, verbose};
  const auto ranks = static_cast<Rank>(script.hosts.size());
  for (Rank rank = 0; rank < ranks; ++rank) cluster.start(rank, 0);
  try {
    for (auto checked = world.now(); cluster.running > 0 && world.step();) {
      for (const Rank rank : std::exchange(cluster.changed, {}))
        cluster.invariants.check_folders_of(rank);
      if (world.now() > checked) {
        checked = world.now() + std::chrono::seconds(1);
        cluster.check_waits();
        if (script.calls.front().is_large && cluster.have_the_healthy_published()) break;
      }
    }
    for (Rank rank = 0; rank < ranks; ++rank) cluster.invariants.check_folders_of(rank);
  } catch (const std::exception& error) {
    cluster.findings.violation = error.what();
    for (const Machine& machine : cluster.machines) {
      if (!machine.member) continue;
      const MemberStatus status = machine.member->member.describe();
      cluster.note(status.rank,
                   fmt::format("is in phase {} with {} of {} bytes, from [{}]; awaits {}",
                               name_of_phase(machine.member->phase()), status.bytes_done,
                               status.bytes, fmt::join(status.parents, ", "), status.waits_for));
    }
  }
  for (const Machine& machine : cluster.machines) {
    if (machine.was_struck || !cluster.first_call) continue;
    cluster.findings.until_published = std::max<Seconds>(
        cluster.findings.until_published, machine.published_at - *cluster.first_call);
  }
  for (const Machine& machine : cluster.machines) {
    if (machine.member)
      cluster.findings.takeovers = std::max(cluster.findings.takeovers, machine.member->epoch());
  }
  cluster.findings.most_into_a_rack = cluster.bandwidth.most_into_a_rack();
  cluster.findings.at_rank_0 = world.counted;
  cluster.findings.duration = world.now() - cluster.began;
  return cluster.findings;
}

}  // namespace weightcast::sim
