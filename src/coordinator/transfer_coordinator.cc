#include "coordinator/transfer_coordinator.h"

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "coordinator/tracing.h"
#include "engine/timeline.h"

namespace weightcast {
namespace {

using Reach = msg::Failed::Reach;

constexpr std::uint64_t kTicksPerProgress = 2;
constexpr Seconds kMissedKeepAlive{1.1};
// A member that takes longer tidies up all the same. Only its last counts are missed.
constexpr Seconds kTimeToStop{2};

// Whether what has been staged may be of use to the next run.
bool is_interruption(const Error& error, Operation operation) {
  if (error.code == ErrorCode::source) return operation == Operation::pull;
  return error.code != ErrorCode::source_changed && error.code != ErrorCode::usage;
}

}  // namespace

TransferCoordinator::TransferCoordinator(const Context& context, TransferId id,
                                         const Roster& roster,
                                         std::function<void(Rank, Frame)> send,
                                         std::function<Seconds(Rank)> silence_of,
                                         const std::vector<std::optional<Error>>& absent)
    : state_{.context = context, .roster = roster, .id = id, .send_frame = std::move(send)},
      silence_of_(std::move(silence_of)),
      deadline_(context.loop),
      ticker_(context.loop) {
  for (Rank rank = 0; rank < absent.size(); ++rank) {
    state_.members.push_back(
        {.connected = !absent[rank],
         .active = !absent[rank],
         .report = {
             .rank = static_cast<int>(rank), .host = roster[rank].host, .error = absent[rank]}});
  }
  setup_.emplace(state_);
  ticker_.every(kHeartbeatPeriod, [this] { tick(); });
  deadline_.after(context.options.join_timeout, [this] { give_up_on_latecomers(); });
}

void TransferCoordinator::on_message(Rank rank, const Message& message) {
  heard_from_.insert(rank);
  if (over()) return;
  attempt([&] { dispatch(rank, message); });
  trace_message(state_, rank, message);
}

void TransferCoordinator::on_lost(Rank rank, const Error& error, bool may_return) {
  MemberState& member = state_.members[rank];
  member.connected = false;
  still_running_.erase(rank);
  heard_from_.erase(rank);
  if (over()) return;
  const bool lacks_copy =
      !member.published && (member.wants_copy || setup_ || admission_.concerns(rank));
  member.may_return = may_return && lacks_copy ? state_.context.options.peer_timeout : Seconds(0);
  if (!stopping_ && !member.published && !member.expelled && rank != 0) {
    const std::string wait =
        member.may_return > Seconds(0)
            ? fmt::format("; it has {:g} s to come back", member.may_return.count())
            : "";
    state_.context.log(LogLevel::warning, error.host + ": " + error.cause + wait);
  }
  attempt([&] { on_failed(rank, {.reach = Reach::member, .error = error}); });
}

void TransferCoordinator::on_returned(Rank rank) {
  state_.members[rank].report.host = state_.roster[rank].host;
  state_.members[rank].unproven = true;
  admission_.open(rank);
}

void TransferCoordinator::set_aside_the_silent(SetupPhase& setup) {
  for (const Rank rank : std::set(setup.awaited())) {
    // Counted in ticks too, since we may ourselves have been too busy to read.
    int& ticks = silent_ticks_[rank];
    ticks = silence_of_(rank) > kMissedKeepAlive ? ticks + 1 : 0;
    if (ticks < 3 || !setup.awaited().contains(rank) || !setup.can_spare(rank)) continue;
    state_.context.debug("going ahead without {} for now", state_.describe(rank));
    admission_.open(rank, setup.listing());
    setup.on_setback(rank);
  }
}

void TransferCoordinator::tick() {
  attempt([&] {
    if (copy_) copy_->tick();
    if (copy_) give_up_on_the_idle();
    if (setup_) set_aside_the_silent(*setup_);
  });
  if (copy_ && !stopping_ && ++ticks_ % kTicksPerProgress == 0) send_progress();
}

void TransferCoordinator::attempt(const std::function<void()>& step) {
  try {
    step();
    if (!stopping_ && setup_) {
      if (auto& agreement = setup_->agreement()) {
        copy_.emplace(state_, std::move(*agreement));
        setup_.reset();
        trace_start(state_);
        copy_->on_setback();
        admission_.resume(*copy_);
      }
    }
    if (copy_ && copy_->awaited().empty()) stop(std::nullopt);
  } catch (const Failure& failure) {
    stop(failure.error());
  }
  if (const auto& timeline = state_.context.timeline) {
    const char* round = setup_ ? setup_->round_name() : "transferring";
    timeline->set_step(stopping_ ? "stopping" : round);
  }
  if (stopping_ && still_running_.empty() && !over_) conclude();
}

void TransferCoordinator::dispatch(Rank rank, const Message& message) {
  MemberState& member = state_.members[rank];
  if (const auto* update = std::get_if<msg::Update>(&message)) {
    member.counters = update->counters;
    if (copy_) copy_->on_heartbeat(rank, update->heartbeat);
  } else if (const auto* stopped = std::get_if<msg::Stopped>(&message)) {
    member.counters = stopped->counters;
    member.has_nccl = stopped->has_nccl;
    still_running_.erase(rank);
  } else if (const auto* fallback = std::get_if<msg::Fallback>(&message)) {
    on_fallback(rank, *fallback);
  } else if (const auto* warning = std::get_if<msg::Warning>(&message)) {
    state_.context.log(LogLevel::warning, member.report.host + ": " + warning->text);
  } else if (const auto* failed = std::get_if<msg::Failed>(&message)) {
    on_failed(rank, *failed);
  } else if (const auto* published = std::get_if<msg::Published>(&message)) {
    on_published(rank, *published);
  } else if (stopping_) {
    return;
  } else if (admission_.concerns(rank)) {
    admission_.on_message(rank, message, copy_ ? &*copy_ : nullptr);
  } else if (setup_) {
    setup_->on_message(rank, message);
  } else if (copy_) {
    copy_->on_message(rank, message);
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

void TransferCoordinator::advise_nccl() const {
  const auto over_tcp =
      state_.ranks_where([](const MemberState& member) { return member.counters.carried.tcp > 0; });
  if (!over_tcp.empty() && !state_.context.membership.local &&
      std::ranges::all_of(over_tcp, [&](Rank rank) { return state_.members[rank].has_nccl; })) {
    state_.context.advise("nccl",
                          "this went over TCP, and every member has a GPU and NCCL; "
                          "--transport nccl may be faster");
  }
}

void TransferCoordinator::on_published(Rank rank, const msg::Published& published) {
  MemberState& member = state_.members[rank];
  if (!copy_ || !member.wants_copy || std::exchange(member.published, true)) return;
  member.report.seconds = Clock::now() - state_.began;
  member.report.files_written = published.files_written;
  member.report.files_removed = published.files_removed;
  member.report.changes.insert(member.report.changes.end(), published.changes.begin(),
                               published.changes.end());
  if (!stopping_) copy_->on_published(rank);
}

void TransferCoordinator::on_failed(Rank rank, const msg::Failed& failed) {
  if (stopping_) return;
  MemberState& member = state_.members[rank];
  Error error = failed.error;
  if (const auto& timeline = state_.context.timeline)
    timeline->set_doing(rank, "failed: " + error.cause);
  // The job has got this far without a latecomer, and can do without it. But Ctrl-C is for all.
  const bool is_late = admission_.concerns(rank);
  admission_.close(rank);
  if (is_late && member.connected) member.may_return = {};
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
  member.wants_copy = member.copy_spoiled = member.published;
  if (failed.reach != Reach::destination) member.active = false;
  if (setup_) setup_->on_setback(rank);
  if (!member.active && std::exchange(member.has_files, false)) member.loss = std::move(error);
  if (copy_) copy_->on_setback();
}

void TransferCoordinator::give_up_on_latecomers() {
  if (!setup_ || !setup_->waiting_to_begin()) return;
  attempt([&] {
    fail(ErrorCode::timeout,
         fmt::format("{} did not start this transfer within {:g} s", awaited(),
                     state_.context.options.join_timeout.count()),
         "make the same calls on every member, or raise --join-timeout");
  });
}

void TransferCoordinator::give_up_on_the_idle() {
  // One that is only paused may come back until the peer timeout.
  const Seconds limit =
      std::max(state_.context.options.join_timeout, state_.context.options.peer_timeout);
  for (const Rank rank : admission_.idle_for(limit)) {
    const Error error = make_error(
        ErrorCode::timeout,
        fmt::format("rank {} did not take up this transfer within {:g} s", rank, limit.count()),
        "make the same calls on every member, or raise --join-timeout");
    on_failed(rank, {.reach = Reach::member, .error = on_host(error, state_.roster[rank].host)});
    const MemberState& member = state_.members[rank];
    if (member.unproven) {
      state_.expel(rank, member.report.error.value_or(error));
    } else {
      state_.send(rank, msg::Outcome{{.error = member.report.error}});
    }
  }
}

std::string TransferCoordinator::awaited() const {
  std::vector<Rank> ranks;
  if (setup_) ranks.assign(setup_->awaited().begin(), setup_->awaited().end());
  if (copy_) ranks = copy_->awaited();
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const Rank rank : ranks) names.push_back(state_.describe(rank));
  return list_some(names);
}

void TransferCoordinator::send_progress() const {
  Progress progress{.files = state_.files,
                    .bytes = state_.bytes,
                    .bytes_done = state_.bytes,
                    .seconds = Clock::now() - state_.began};
  for (const MemberState& member : state_.members) {
    if (!member.wants_copy) continue;
    ++progress.members;
    if (member.published) {
      ++progress.members_complete;
    } else if (member.writes && member.counters.verified <= progress.bytes_done) {
      progress.bytes_done = member.counters.verified;
      progress.slowest_rank = member.report.rank;
      progress.slowest_host = member.report.host;
    }
  }
  state_.send_to(state_.ranks_where(&MemberState::connected), msg::Overall{progress});
}

void TransferCoordinator::stop(std::optional<Error> error) {
  if (std::exchange(stopping_, true)) return;
  error_ = std::move(error);
  ticker_.cancel();
  for (const Rank rank : heard_from_) {
    if (state_.members[rank].connected) still_running_.insert(rank);
  }
  state_.send_to(
      state_.ranks_where(&MemberState::connected),
      msg::Stop{.keep_staging = !error_ || is_interruption(*error_, state_.terms.operation)});
  deadline_.after(kTimeToStop, [this] { conclude(); });
}

// The report is no answer to their call, which may be any.
void TransferCoordinator::expel_the_unproven() {
  for (const Rank rank : state_.ranks_where(&MemberState::unproven)) {
    const MemberState& member = state_.members[rank];
    if (!member.connected || member.expelled) continue;
    const Error too_late{.code = ErrorCode::member_lost,
                         .host = member.report.host,
                         .cause = fmt::format("rank {} joined as the transfer was ending", rank),
                         .remedy = "run again to finish"};
    state_.expel(rank, member.report.error.value_or(error_.value_or(too_late)));
  }
}

void TransferCoordinator::conclude() {
  deadline_.cancel();
  advise_nccl();
  expel_the_unproven();
  const auto& members = state_.members;
  if (!error_ && std::ranges::none_of(members, &MemberState::published)) {
    const auto failed = std::ranges::find_if(
        members, [](const MemberState& member) { return member.report.error.has_value(); });
    if (failed != members.end()) error_ = failed->report.error;
  }
  Report report{.files = state_.files,
                .bytes = state_.bytes,
                .seconds = Clock::now() - state_.began,
                .dry_run = state_.terms.dry_run,
                .bench_mode = state_.terms.bench_mode,
                .revision = state_.revision,
                .error = error_,
                .destination = state_.destination};
  for (const MemberState& member : members) {
    NodeReport& node = report.nodes.emplace_back(member.report);
    if (member.published && !member.left_out) node.error.reset();
    node.state = member.published || !error_ ? NodeState::complete : NodeState::stopped;
    if (node.error) node.state = NodeState::failed;
    if (!member.published) node.seconds = report.seconds;
    member.counters.copy_to(node);
    if (member.follows) node.shares_with = static_cast<int>(*member.follows);
    if (member.sees_source && std::cmp_not_equal(node.rank, state_.terms.root)) {
      node.shares_with = static_cast<int>(state_.terms.root);
    }
  }
  over_ = true;
  // They hold the manifest, and the group may be idle for long.
  setup_.reset();
  copy_.reset();
  // Also to a member that has not begun yet. It finds the Outcome waiting.
  state_.send_to(state_.ranks_where(&MemberState::connected), msg::Outcome{std::move(report)});
}

}  // namespace weightcast
