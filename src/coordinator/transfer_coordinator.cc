#include "coordinator/transfer_coordinator.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/strings.h"
#include "control/errors.h"
#include "coordinator/reporting.h"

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
                                         MembershipServer& group, bool may_have_begun)
    : state_{.context = context, .group = group, .id = id},
      deadline_(context.loop),
      ticker_(context.loop) {
  for (const Peer& peer : state_.roster)
    state_.members.push_back(
        {.report = {.rank = static_cast<int>(state_.members.size()), .host = peer.host}});
  for (const Absence& absence : group.absences()) {
    state_.members[absence.rank].presence = Presence::lost;
    state_.members[absence.rank].report.error = absence.error;
    if (!may_have_begun) continue;
    postponed_.emplace_back(
        [this, absence] { on_lost(absence.rank, absence.error, absence.awaited_in == state_.id); });
  }
  if (may_have_begun) {
    state_.phase = Phase::recover;
    recovery_ = std::make_unique<Recovery>(state_, [this] { attempt([] {}); });
  }
  setup_ = std::make_unique<SetupPhase>(
      state_, [this](Rank rank, const std::vector<Rank>& marks) { copy_->admit(rank, marks); });
  ticker_.every(kHeartbeatPeriod, [this] { tick(); });
  deadline_.after(context.options.join_timeout, [this] { fail_if_not_begun(); });
}

void TransferCoordinator::on_message(Rank rank, const Message& message) {
  if (over()) return;
  if (state_.phase < Phase::stop) running_.insert(rank);
  if (const auto* entries = std::get_if<msg::Entries>(&message))
    listed_bytes_ += entries->page.size();
  if (const auto& observer = state_.context.observer) observer->on_message(state_, rank, message);
  attempt([&] {
    if (recovery_ && recovery_->on_message(rank, message)) return;
    if (!recovery_ || !postpone([this, rank, message] { on_message(rank, message); }))
      dispatch(rank, message);
  });
}

void TransferCoordinator::on_lost(Rank rank, const Error& error, bool may_return) {
  if (over()) return;
  if (postpone([=, this] { on_lost(rank, error, may_return); })) {
    attempt([&] { recovery_->on_lost(rank); });
    return;
  }
  running_.erase(rank);
  MemberState& member = state_.members[rank];
  const bool lacks_copy = !member.published() && member.role != DestinationRole::at_source &&
                          (member.pending() || member.joining() || !copy_);
  member.resumed = true;
  member.may_return = may_return && lacks_copy ? state_.context.options.peer_timeout : Seconds(0);
  if (takes_latecomers() && !member.published() && member.presence != Presence::expelled &&
      rank != state_.context.rank) {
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
  if (!postpone([this, rank] { on_returned(rank); })) attempt([&] { restart(rank, true); });
}

void TransferCoordinator::restart(Rank rank, bool call_unchecked) {
  MemberState& member = state_.members[rank];
  member.report.host = state_.roster[rank].host;
  member.call_unchecked = member.call_unchecked || call_unchecked;
  member.resumed = true;
  member.confirms = false;
  if (copy_ && member.active() && (member.writes() || member.has_files())) {
    const Error error = on_host(loss_of(rank, "it was restarted"), member.report.host);
    member.may_return = state_.context.options.peer_timeout;
    try {
      on_failed(rank, {.reach = Reach::member, .error = error}, Presence::lost);
    } catch (const Failure&) {
      setup_->on_returned(rank);  // so that it hears of the end
      throw;
    }
  }
  setup_->on_returned(rank);
  if (state_.phase < Phase::copy) setup_->on_failed(rank);
}

// ---- After a takeover ----

void TransferCoordinator::on_rejoined(const msg::Rejoin& rejoin) {
  if (over()) return;
  msg::Rejoin ours = rejoin;
  if (rejoin.transfer != state_.id) ours = {.rank = rejoin.rank};
  attempt([&] {
    if (!postpone([this, ours] { attempt([&] { take_back(ours); }); })) {
      take_back(ours);
    } else if (ours.resume) {
      recovery_->on_resume(ours.rank, *ours.resume);
    }
  });
}

bool TransferCoordinator::postpone(Task event) {
  if (recovery_) postponed_.push_back(std::move(event));
  return recovery_ != nullptr;
}

void TransferCoordinator::end_recovery() {
  const std::unique_ptr<Recovery> recovery = std::move(recovery_);
  state_.phase = Phase::begin;
  if (auto plan = recovery->take_plan()) adopt(std::move(*plan), recovery->resumes());
  // Nothing is decided until all that has happened meanwhile is known.
  replaying_ = true;
  for (const Task& event : std::exchange(postponed_, {})) event();
  replaying_ = false;
  if (state_.phase != Phase::copy) return;
  // Those that had not begun when they rejoined, before there was a transfer to tell.
  for (const Rank rank : state_.group.present()) {
    if (!state_.members[rank].resumed) restart(rank, false);
  }
  copy_->on_member_changed();
}

void TransferCoordinator::adopt(TransferPlan plan, const std::map<Rank, msg::Resume>& resumes) {
  state_.phase = Phase::copy;
  setup_->skip(plan);
  for (MemberState& member : state_.members) {
    member.resumed = !member.connected();
    // It may have been let in since the plan was made.
    if (member.connected() && member.session == 0)
      member.may_return = state_.context.options.peer_timeout;
  }
  copy_ = std::make_unique<CopyPhase>(state_, std::move(plan));
  for (const auto& [rank, resume] : resumes) {
    state_.began = std::min(state_.began, state_.context.loop.now() - to_duration(resume.elapsed));
    if (state_.members[rank].active()) copy_->resume(rank, resume);
  }
  copy_->route_around_the_rest();
}

void TransferCoordinator::take_back(const msg::Rejoin& rejoin) {
  const Rank rank = rejoin.rank;
  MemberState& member = state_.members[rank];
  const auto& resume = rejoin.resume;
  if (over()) return;
  member.has_called = resume.has_value();
  if (resume) running_.insert(rank);
  if (copy_ && resume && member.active() && !member.resumed && copy_->resume(rank, *resume) &&
      state_.phase == Phase::copy)
    copy_->on_member_changed();
  const bool goes_on =
      copy_ && resume && member.active() && member.resumed && member.session == resume->session;
  if (stop_ || (resume && resume->stop && (goes_on || !copy_))) {
    member.call_unchecked = member.call_unchecked || rejoin.call_unchecked;
    if (stop_) state_.send(rank, *stop_);
    // An order to stop that names no error means that all was done, which we cannot know here.
    const Error unknown =
        loss_of(state_.group.takeover().value_or(Takeover{}).former, "it was ending");
    const std::optional<Error> error = resume && resume->stop ? resume->stop->error : std::nullopt;
    stop(copy_ ? error : error.value_or(unknown));
    return;
  }
  if (goes_on) return;
  if (resume) state_.send(rank, msg::Resumed{.restart = true});
  const bool is_in_step = state_.phase == Phase::begin && member.active() && !rejoin.call_unchecked;
  if (!is_in_step) restart(rank, rejoin.call_unchecked);
}

// ---- In every phase ----

void TransferCoordinator::attempt(const Task& step) {
  try {
    step();
    if (recovery_ && recovery_->advance()) end_recovery();
    if (state_.phase == Phase::copy && !copy_) {
      copy_ = std::make_unique<CopyPhase>(state_, setup_->take_plan());
      copy_->start_all();
      copy_->on_member_changed();
      setup_->resume_latecomers();
    }
    if (state_.phase == Phase::copy && !replaying_ &&
        !state_.any(&MemberState::is_awaited, awaited_hint_))
      stop(std::nullopt);
  } catch (const Failure& failure) {
    stop(failure.error());
  }
  if (const auto& observer = state_.context.observer) observer->on_phase(state_);
  if (state_.phase == Phase::stop && !replaying_ && running_.empty()) conclude();
}

void TransferCoordinator::dispatch(Rank rank, const Message& message) {
  MemberState& member = state_.members[rank];
  if (std::holds_alternative<msg::Calling>(message)) {
    member.has_called = true;
    if (!member.resumed && state_.phase == Phase::copy) restart(rank, false);
  } else if (const auto* update = std::get_if<msg::Update>(&message)) {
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
  // With no plan, it is a follower whose writer has ended with the last coordinator.
  if (copy_ ? !member.pending() : !stop_) return;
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
  // One that has rejoined says only now what an earlier coordinator knew.
  if (state_.phase == Phase::stop && !member.report.error && !member.published() &&
      !stop_.value_or(msg::Stop{}).error)
    member.report.error = failed.error;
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
    if (recovery_) {
      recovery_->tick();
    } else if (state_.phase < Phase::copy) {
      setup_->defer_stragglers();
    } else if (state_.phase == Phase::copy) {
      copy_->tick();
      fail_idle_latecomers();
      if (can_do_without_the_rest()) stop(std::nullopt);
    }
  });
  if (over() || ++ticks_ % kTicksPerProgress != 0) return;
  state_.send_to(state_.ranks_where(&MemberState::connected), msg::Pulse{patience()});
  if (state_.phase == Phase::copy) send_progress();
}

// How long this process may stall, and be none the worse for it.
Seconds TransferCoordinator::patience() const {
  constexpr double kListedBytesASecond = 2e6;
  constexpr Seconds kWithGpu{5};
  const Seconds usual = state_.phase == Phase::copy ? kPatienceInCopy : kPatienceAtFirst;
  return (state_.terms.nccl ? kWithGpu : usual) +
         Seconds(static_cast<double>(listed_bytes_) / kListedBytesASecond);
}

// A program that has one call to make stays for a member that may yet come. One that goes on to
// further calls does not, if it has its quorum.
bool TransferCoordinator::can_do_without_the_rest() const {
  if (!state_.context.stays || !state_.is_quorum([](const MemberState& member) {
        return member.published() ||
               (member.active() && !member.is_awaited() && !member.report.error);
      }))
    return false;
  return std::ranges::all_of(state_.ranks_where(&MemberState::is_awaited), [&](Rank rank) {
    const MemberState& member = state_.members[rank];
    return !member.connected() || (member.joining() && !member.has_called) ||
           state_.group.silence_of(rank) > kGraceWithQuorum;
  });
}

void TransferCoordinator::fail_if_not_begun() {
  if (state_.phase != Phase::begin) return;
  attempt([&] {
    if (setup_->go_on_without_absentees()) return;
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
        fmt::format("rank {} did not resume this transfer within {:g} s", rank, limit.count()),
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
  state_.send_to(state_.ranks_where(&MemberState::connected), msg::Overall{make_progress(state_)});
}

void TransferCoordinator::stop(std::optional<Error> error) {
  if (state_.phase >= Phase::stop) return;
  state_.phase = Phase::stop;
  recovery_.reset();
  stop_ = {.keep_staging = !error || is_interruption(*error, state_.terms.operation),
           .error = std::move(error)};
  state_.send_to(state_.ranks_where(&MemberState::connected), *stop_);
  std::erase_if(running_,
                [&](Rank rank) { return state_.group.silence_of(rank) > kGraceWithQuorum; });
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
    state_.expel(
        rank, member.report.error.value_or(stop_.value_or(msg::Stop{}).error.value_or(too_late)));
  }
}

void TransferCoordinator::conclude() {
  deadline_.cancel();
  ticker_.cancel();
  advise_nccl();
  if (copy_) copy_->judge_the_network();
  expel_unchecked_members();
  state_.phase = Phase::done;
  // They hold the manifest, and the group may be idle for long.
  setup_.reset();
  copy_.reset();

  // A member that has not begun yet finds the Outcome waiting. One that is slow to stop would hold
  // up the others, so it gets its own.
  const msg::Outcome outcome{make_report(state_, stop_.value_or(msg::Stop{}).error)};
  std::vector<Rank> ranks = state_.ranks_where(
      [](const MemberState& member) { return member.presence < Presence::expelled; });
  for (const Rank rank : ranks) {
    if (state_.group.silence_of(rank) > kGraceWithQuorum) running_.insert(rank);
  }
  running_.erase(state_.context.rank);
  // No more pulses follow, and the report may be held back for a while.
  state_.send_to(ranks, msg::Pulse{patience() + Broadcaster::kLongestHold});
  std::erase_if(ranks, [&](Rank rank) { return running_.contains(rank); });
  for (const Rank rank : running_) {
    if (state_.members[rank].presence < Presence::expelled) state_.send(rank, outcome);
  }
  state_.send_to(ranks, outcome, Broadcaster::Effect::held);
}

}  // namespace weightcast
