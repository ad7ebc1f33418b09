#include "coordinator/transfer_coordinator.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/strings.h"

namespace weightcast {
namespace {

using Reach = msg::Failed::Reach;

constexpr std::uint64_t kTicksPerProgress = 2;
// A member that takes longer tidies up all the same. Only its last counts are missed.
constexpr Seconds kTimeToStop{2};

// Whether what has been staged may be of use to the next run.
bool is_interruption(const Error& error, Operation operation) {
  if (error.code == ErrorCode::source) return operation == Operation::pull;
  return error.code != ErrorCode::source_changed && error.code != ErrorCode::usage;
}

}  // namespace

TransferCoordinator::TransferCoordinator(const Context& context, TransferId id,
                                         MembershipServer& group)
    : state_{.context = context, .group = group, .id = id},
      deadline_(context.loop),
      ticker_(context.loop) {
  for (const std::optional<Error>& absence : group.absences()) {
    const std::size_t rank = state_.members.size();
    state_.members.push_back(
        {.presence = absence ? Presence::lost : Presence::active,
         .report = {
             .rank = static_cast<int>(rank), .host = state_.roster[rank].host, .error = absence}});
  }
  setup_ = std::make_unique<SetupPhase>(
      state_, [this](Rank rank, const std::vector<Rank>& marks) { copy_->admit(rank, marks); });
  ticker_.every(kHeartbeatPeriod, [this] { tick(); });
  deadline_.after(context.options.join_timeout, [this] { fail_if_not_begun(); });
}

void TransferCoordinator::on_message(Rank rank, const Message& message) {
  if (over()) return;
  if (state_.phase < Phase::stop) running_.insert(rank);
  if (const auto& observer = state_.context.observer) observer->on_message(state_, rank, message);
  attempt([&] { dispatch(rank, message); });
}

void TransferCoordinator::on_lost(Rank rank, const Error& error, bool may_return) {
  if (over()) return;
  running_.erase(rank);
  MemberState& member = state_.members[rank];
  const bool lacks_copy = !member.published() && (member.pending() || member.joining() || !copy_);
  member.may_return = may_return && lacks_copy ? state_.context.options.peer_timeout : Seconds(0);
  if (takes_latecomers() && !member.published() && member.presence != Presence::expelled &&
      rank != 0) {
    const std::string wait =
        member.may_return > Seconds(0)
            ? fmt::format("; it has {:g} s to come back", member.may_return.count())
            : "";
    state_.context.log(LogLevel::warning, error.host + ": " + error.cause + wait);
  }
  const msg::Failed failed{.reach = Reach::member, .error = error};
  if (const auto& observer = state_.context.observer) observer->on_message(state_, rank, failed);
  attempt([&] { on_failed(rank, failed, Presence::lost); });
}

void TransferCoordinator::on_returned(Rank rank) {
  state_.members[rank].report.host = state_.roster[rank].host;
  setup_->on_returned(rank);
}

void TransferCoordinator::attempt(const Task& step) {
  try {
    step();
    if (state_.phase == Phase::copy && !copy_) {
      copy_ = std::make_unique<CopyPhase>(state_, setup_->take_plan());
      copy_->on_member_changed();
      setup_->resume_latecomers();
    }
    if (state_.phase == Phase::copy && !state_.any(&MemberState::is_awaited, awaited_hint_))
      stop(std::nullopt);
  } catch (const Failure& failure) {
    stop(failure.error());
  }
  if (const auto& observer = state_.context.observer) observer->on_phase(state_);
  if (state_.phase == Phase::stop && running_.empty()) conclude();
}

void TransferCoordinator::dispatch(Rank rank, const Message& message) {
  MemberState& member = state_.members[rank];
  if (const auto* update = std::get_if<msg::Update>(&message)) {
    member.counters = update->counters;
    if (copy_) copy_->on_heartbeat(rank, update->heartbeat);
  } else if (const auto* stopped = std::get_if<msg::Stopped>(&message)) {
    member.counters = stopped->counters;
    member.has_nccl = stopped->has_nccl;
    running_.erase(rank);
  } else if (const auto* fallback = std::get_if<msg::Fallback>(&message)) {
    on_fallback(rank, *fallback);
  } else if (const auto* warning = std::get_if<msg::Warning>(&message)) {
    state_.context.log(LogLevel::warning, member.report.host + ": " + warning->text);
  } else if (const auto* failed = std::get_if<msg::Failed>(&message)) {
    on_failed(rank, *failed, Presence::failed);
  } else if (const auto* published = std::get_if<msg::Published>(&message)) {
    on_published(rank, *published);
  } else if (state_.phase == Phase::copy && !member.joining()) {
    copy_->on_message(rank, message);
  } else if (state_.phase < Phase::stop) {
    setup_->on_message(rank, message);
  }
}

void TransferCoordinator::on_fallback(Rank rank, const msg::Fallback& fallback) {
  state_.members[rank].report.fallback = fallback.why;
  if (fallback.expected) {
    state_.context.debug("{} uses TCP: {}", state_.describe(rank), fallback.why.cause);
  } else {
    state_.context.advise(fallback.why.cause,
                          "using a slower transport: " + fallback.why.message());
  }
}

void TransferCoordinator::on_published(Rank rank, const msg::Published& published) {
  MemberState& member = state_.members[rank];
  if (!copy_ || !member.pending()) return;
  member.copy = CopyState::published;
  member.report.seconds = state_.elapsed();
  member.report.files_written = published.files_written;
  member.report.files_removed = published.files_removed;
  member.report.changes.insert(member.report.changes.end(), published.changes.begin(),
                               published.changes.end());
  if (state_.phase == Phase::copy) copy_->on_published(rank);
}

// `presence` is what becomes of a member that cannot go on serving.
void TransferCoordinator::on_failed(Rank rank, const msg::Failed& failed, Presence presence) {
  MemberState& member = state_.members[rank];
  const bool is_late = member.joining();
  const bool is_out = member.presence == Presence::expelled;
  if (presence == Presence::lost) member.presence = presence;
  if (state_.phase == Phase::stop || (is_out && member.connected())) return;
  Error error = failed.error;
  // The job has got this far without a latecomer, and can do without it. But Ctrl-C is for all.
  if (is_late || failed.reach == Reach::member) member.presence = presence;
  if (is_late && member.connected()) member.may_return = {};
  if (failed.reach == Reach::job && (!is_late || error.code == ErrorCode::cancelled)) {
    if (error.code == ErrorCode::timeout) {
      error.cause += " while waiting for " + awaited();
    } else if (error.code != ErrorCode::cancelled) {
      member.report.error = error;
    }
    throw Failure(std::move(error));
  }

  state_.context.debug("{} failed: {}", state_.describe(rank), error.cause);
  if (!member.report.error || is_late) member.report.error = error;
  member.copy = member.published() ? CopyState::stale : CopyState::none;
  setup_->on_failed(rank);
  if (!member.active() && member.has_files()) {
    member.files = FilesState::lost;
    member.loss = std::move(error);
  }
  if (copy_) copy_->on_member_changed();
}

void TransferCoordinator::tick() {
  attempt([&] {
    copy_ ? copy_->tick() : setup_->defer_silent_members();
    if (copy_) fail_idle_latecomers();
  });
  if (state_.phase == Phase::copy && ++ticks_ % kTicksPerProgress == 0) send_progress();
}

void TransferCoordinator::fail_if_not_begun() {
  if (state_.phase != Phase::begin) return;
  attempt([&] {
    fail(ErrorCode::timeout,
         fmt::format("{} did not start this transfer within {:g} s", awaited(),
                     state_.context.options.join_timeout.count()),
         "make the same calls on every member, or raise --join-timeout");
  });
}

void TransferCoordinator::fail_idle_latecomers() {
  // One that is only paused may come back until the peer timeout.
  const Seconds limit =
      std::max(state_.context.options.join_timeout, state_.context.options.peer_timeout);
  for (const Rank rank : setup_->idle_for(limit)) {
    const Error error = make_error(
        ErrorCode::timeout,
        fmt::format("rank {} did not take up this transfer within {:g} s", rank, limit.count()),
        "make the same calls on every member, or raise --join-timeout");
    on_failed(rank, {.reach = Reach::member, .error = on_host(error, state_.roster[rank].host)},
              Presence::failed);
    const MemberState& member = state_.members[rank];
    if (member.call_unchecked) {
      state_.expel(rank, member.report.error.value_or(error));
    } else {
      state_.send(rank, msg::Outcome{{.error = member.report.error}});
    }
  }
}

std::string TransferCoordinator::awaited() const {
  std::vector<std::string> names;
  for (Rank rank = 0; rank < state_.members.size(); ++rank) {
    if (copy_ ? state_.members[rank].is_awaited() : setup_->awaits(rank))
      names.push_back(state_.describe(rank));
  }
  return list_some(names);
}

void TransferCoordinator::send_progress() const {
  Progress progress{.files = state_.files,
                    .bytes = state_.bytes,
                    .bytes_done = state_.bytes,
                    .seconds = state_.elapsed()};
  for (const MemberState& member : state_.members) {
    if (member.copy == CopyState::none) continue;
    ++progress.members;
    if (member.published()) {
      ++progress.members_complete;
    } else if (member.writes() && member.counters.verified <= progress.bytes_done) {
      progress.bytes_done = member.counters.verified;
      progress.slowest_rank = member.report.rank;
      progress.slowest_host = member.report.host;
    }
  }
  state_.send_to(state_.ranks_where(&MemberState::connected), msg::Overall{progress});
}

void TransferCoordinator::stop(std::optional<Error> error) {
  if (state_.phase >= Phase::stop) return;
  state_.phase = Phase::stop;
  error_ = std::move(error);
  ticker_.cancel();
  state_.send_to(
      state_.ranks_where(&MemberState::connected),
      msg::Stop{.keep_staging = !error_ || is_interruption(*error_, state_.terms.operation)});
  deadline_.after(kTimeToStop, [this] { conclude(); });
}

void TransferCoordinator::advise_nccl() const {
  const auto over_tcp =
      state_.ranks_where([](const MemberState& member) { return member.counters.carried.tcp > 0; });
  if (!over_tcp.empty() && !state_.context.local &&
      std::ranges::all_of(over_tcp, [&](Rank rank) { return state_.members[rank].has_nccl; })) {
    state_.context.advise("nccl",
                          "this went over TCP, and every member has a GPU and NCCL; "
                          "--transport nccl may be faster");
  }
}

// They may be making another call, so they must not get this report.
void TransferCoordinator::expel_unchecked_members() {
  for (const Rank rank : state_.ranks_where(&MemberState::call_unchecked)) {
    const MemberState& member = state_.members[rank];
    if (member.presence >= Presence::expelled) continue;
    const Error too_late{.code = ErrorCode::member_lost,
                         .host = member.report.host,
                         .cause = fmt::format("rank {} joined as the transfer was ending", rank),
                         .remedy = "run again to finish"};
    state_.expel(rank, member.report.error.value_or(error_.value_or(too_late)));
  }
}

Report TransferCoordinator::make_report() const {
  const auto& members = state_.members;
  Report report{.files = state_.files,
                .bytes = state_.bytes,
                .seconds = state_.elapsed(),
                .dry_run = state_.terms.dry_run,
                .bench_mode = state_.terms.bench_mode,
                .revision = state_.revision,
                .error = error_,
                .destination = state_.destination};
  if (std::ranges::none_of(members, &MemberState::published)) {
    for (const MemberState& member : members) {
      if (!report.error) report.error = member.report.error;
    }
  }
  for (const MemberState& member : members) {
    NodeReport& node = report.nodes.emplace_back(member.report);
    if (member.published() && member.files != FilesState::left_out) node.error.reset();
    node.state = member.published() || !report.error ? NodeState::complete : NodeState::stopped;
    if (node.error) node.state = NodeState::failed;
    if (!member.published()) node.seconds = report.seconds;
    member.counters.copy_to(node);
    if (member.role == DestinationRole::follower)
      node.shares_with = static_cast<int>(member.writer);
    if (member.role == DestinationRole::at_source &&
        std::cmp_not_equal(node.rank, state_.terms.root))
      node.shares_with = static_cast<int>(state_.terms.root);
  }
  return report;
}

void TransferCoordinator::conclude() {
  deadline_.cancel();
  advise_nccl();
  expel_unchecked_members();
  state_.phase = Phase::done;
  // They hold the manifest, and the group may be idle for long.
  setup_.reset();
  copy_.reset();

  // A member that has not begun yet finds the Outcome waiting. One that is slow to stop would hold
  // up the others, so it gets its own.
  const msg::Outcome outcome{make_report()};
  std::vector<Rank> ranks = state_.ranks_where(
      [](const MemberState& member) { return member.presence < Presence::expelled; });
  running_.erase(0);
  std::erase_if(ranks, [&](Rank rank) { return running_.contains(rank); });
  for (const Rank rank : running_) state_.send(rank, outcome);
  state_.send_to(ranks, outcome, Broadcaster::Effect::held);
}

}  // namespace weightcast
