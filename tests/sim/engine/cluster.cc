#include "cluster.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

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
  bool is_lost = false;  // frozen for ever, so the run does not wait for it
};

struct Cluster {
  void start(Rank rank, std::size_t first_call);
  void strike(const Incident& incident);
  void note(Rank rank, std::string_view text) const;
  void check_waits() const;

  World& world;
  const Script& script;
  bool verbose = false;
  Invariants invariants{script};
  std::vector<Machine> machines = std::vector<Machine>(script.hosts.size());
  std::vector<Incident> incidents = script.incidents;  // that are still to come
  std::size_t running = machines.size();               // members that are, or will be again
  std::set<Rank> changed;                              // whose stores have, in this step
  Clock::time_point began = world.now();
  Clock::time_point last_disturbed = began;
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
                                      .port = 29700,
                                      .addresses = {{.ip = "10.0.0.1"}}}},
                 .options = cluster.script.options,
                 .log = [&cluster, rank](LogLevel,
                                         const std::string& text) { cluster.note(rank, text); },
                 .restartable = true,
                 .seed = world_.below(UINT64_MAX)},
        host_{.context = context_,
              .world = world_,
              .rate = cluster.script.rate,
              .dial = std::bind_front(&FakeMember::dial_link, this),
              .disk_fails = [&machine = cluster.machines[rank]] { return machine.disk_fails; },
              .damages = [&machine = cluster.machines[rank],
                          &world = world_] { return machine.damages && world.chance(0.3); },
              .on_store_changed = [&cluster, rank] { cluster.changed.insert(rank); }} {
    process->after_step = [this] { invite_incidents(); };
    process->run_after(Seconds(world_.between(0, 0.05)), [this] { member.start(); });
  }
  ~FakeMember() override { process->alive = false; }

  void call_coordinator(Seconds pause) override {
    const auto on_connected = [this](std::unique_ptr<Connection> connection) {
      joining_.reset();
      connection ? member.on_connected(std::move(connection)) : call_coordinator(Seconds(0.1));
    };
    joining_ = process->schedule(pause, [this, on_connected] {
      joining_ = connect(0, true, on_connected,
                         [](FakeMember& to, std::unique_ptr<Connection> connection) {
                           to.member.coordinator()->membership().accept(std::move(connection));
                         });
    });
  }
  [[nodiscard]] std::optional<Error> trouble() const override {
    return joining_ ? std::optional(Error{}) : std::nullopt;
  }
  std::shared_ptr<void> dial(Rank rank, const Contact& /*contact*/, Connected done) override {
    return connect(rank, false, std::move(done),
                   [](FakeMember& to, std::unique_ptr<Connection> connection) {
                     to.member.broadcasts().accept(std::move(connection));
                   });
  }
  void on_progress(const Progress& /*progress*/) override {}
  void on_presence(Rank /*rank*/, Health /*health*/) override {}
  void on_left() override { joining_.reset(); }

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
    waits_since = world_.now();
    process->run_after(Seconds(world_.between(0, 0.05)), [this] { go_on(); });
  }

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

  void go_on() {
    if (call == cluster_.script.calls.size() || member.phase() == GroupMember::Phase::left) {
      --cluster_.running;
      cluster_.machines[context_.rank].member.reset();
      return;
    }
    const Call& next = cluster_.script.calls[call];
    member.begin(next.transfer, [&](TransferId id, JobRunner& jobs, Send send) {
      return std::make_unique<FakeTransfer>(host_, next, id, jobs, std::move(send));
    });
  }

  void invite_incidents() {
    std::erase_if(cluster_.incidents, [&](const Incident& incident) {
      const bool is_due = incident.rank == context_.rank && incident.call == call &&
                          phase() >= incident.phase &&
                          (member.session() != nullptr || phase() == Incident::kJoining);
      if (is_due)
        world_.after(incident.delay, [&cluster = cluster_, incident] { cluster.strike(incident); });
      return is_due;
    });
  }

  std::shared_ptr<void> dial_link(Rank rank, TransferId id, Connected done) {
    return connect(
        rank, false, std::move(done),
        [id, from = context_.rank, group = context_.group](FakeMember& to,
                                                           std::unique_ptr<Connection> connection) {
          const TransferSession* session = to.member.session();
          if (session != nullptr && session->id() == id && to.context_.group == group)
            dynamic_cast<FakeTransfer&>(session->io()).accept(from, std::move(connection));
        });
  }

  // A host that is down refuses at once, and one that is frozen or cut off lets the call time out.
  std::shared_ptr<void> connect(Rank rank, bool is_counted, Connected done, Accept accept) {
    const auto timer = std::make_shared<Timer>(*process);
    const auto deadline = world_.now() + to_duration(context_.options.peer_timeout);
    timer->every(world_.latency() * 10, [=, this, timer = timer.get()] {
      FakeMember* const to = cluster_.machines[rank].member.get();
      const bool is_silent =
          !world_.reaches(context_.rank, rank) || (to != nullptr && to->process->frozen);
      if (is_silent && world_.now() < deadline) return;
      timer->cancel();
      if (is_silent || to == nullptr) {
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

 public:
  GroupMember member{context_, *this};
};

void Cluster::start(Rank rank, std::size_t first_call) {
  machines[rank].member = std::make_unique<FakeMember>(*this, rank, first_call);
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
  ++findings.struck[{incident.kind, machine.member->phase(), rank == 0}];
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

Findings run_script(World& world, const Script& script, bool verbose) {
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
  cluster.findings.at_rank_0 = world.counted;
  cluster.findings.duration = world.now() - cluster.began;
  return cluster.findings;
}

}  // namespace weightcast::sim
