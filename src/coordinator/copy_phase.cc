#include "coordinator/copy_phase.h"

#include <algorithm>

#include "base/fail.h"
#include "control/errors.h"

namespace weightcast {
namespace {

bool has_lost_its_files(const MemberState& member) { return member.owns && !member.has_files(); }

bool needs_writer(const MemberState& member) {
  return member.pending() && member.role == DestinationRole::follower && member.resumed &&
         !member.confirms;
}

}  // namespace

CopyPhase::CopyPhase(TransferState& state, TransferPlan plan)
    : state_(state),
      plan_(std::move(plan)),
      controller_(routed_members(), state.bytes, plan_.granularity.batch_bytes) {
  if (plan_.pull && !state_.terms.dry_run)
    shares_.emplace(state_, controller_, *plan_.pull, topology_.is_stated);
}

void CopyPhase::start_all() {
  controller_.shelter(state_.context.rank);
  const std::vector<Rank> starting = state_.ranks_where([](const MemberState& member) {
    return member.active() && (member.writes() || member.has_files());
  });
  if (state_.terms.nccl && !state_.terms.dry_run && starting.size() > 1)
    nccl_.emplace(state_, controller_, starting, plan_.round_bytes);
  for (const Rank rank : starting) plan_.starts[rank].collective = nccl_.has_value();
  start(starting);
  confirm([](const MemberState& member) { return member.role == DestinationRole::at_source; });
}

bool CopyPhase::resume(Rank rank, const msg::Resume& resume) {
  MemberState& member = state_.members[rank];
  if (const auto& role = resume.role; role && role->plan == plan_.id) {
    // We may have found its destination a new writer meanwhile.
    const Rank writer = member.writer;
    const bool has_writer = member.follows(writer) && state_.members[writer].is_writing() &&
                            state_.members[writer].resumed && role->session == member.session;
    assume_role(state_, plan_, rank, *role);
    if (has_writer && member.role == DestinationRole::follower) state_.follow(rank, writer);
  }
  if (member.session == 0 || member.session != resume.session) return false;
  member.resumed = true;
  member.confirms = resume.confirms;
  member.may_return = {};
  state_.send(rank, msg::Resumed{});

  controller_.update(routed_member(rank));
  controller_.restore(rank, resume.placement);
  if (resume.plan) have_manifest_.insert(rank);
  if (resume.plan) learn_seals(resume);
  if (shares_ && resume.plan) shares_->on_resumed(rank, resume);
  if (member.writes() ? !resume.writes : member.has_files() && !resume.plan) {
    start({rank});
  } else if (seal_ && member.writes()) {
    state_.send(rank, *seal_);
  }
  const bool is_ready =
      member.role == DestinationRole::at_source ||
      (member.follows(member.writer) && state_.members[member.writer].published());
  if (member.pending() && is_ready && !resume.confirms)
    state_.send(rank, msg::Confirm{plan_.sentinels});
  return true;
}

void CopyPhase::learn_seals(const msg::Resume& resume) {
  for (const Rank owner : from_runs(resume.sealed_owners, state_.members.size())) {
    if (!std::exchange(state_.members[owner].sealed, true)) has_new_seals_ = true;
  }
}

void CopyPhase::route_around_the_rest() {
  for (Rank rank = 0; rank < state_.members.size(); ++rank) {
    if (!state_.members[rank].resumed) controller_.assume_silent(rank);
  }
  controller_.shelter(state_.context.rank);
}

RouteController::Member CopyPhase::routed_member(Rank rank) const {
  const MemberState& member = state_.members[rank];
  return {.rank = rank,
          .machine = state_.roster[rank].contact.network,
          .writes = member.is_writing(),
          .owns = member.owns && member.has_files(),
          .lacks_base = plan_.has_deltas && !member.has_base,
          .lost_its_files = has_lost_its_files(member),
          .place = topology_.places[rank],
          .name_order = topology_.name_order[rank],
          .round_trip = state_.roster[rank].round_trip};
}

std::vector<RouteController::Member> CopyPhase::routed_members() const {
  std::vector<RouteController::Member> members(state_.members.size());
  for (Rank rank = 0; rank < members.size(); ++rank) members[rank] = routed_member(rank);
  return members;
}

void CopyPhase::start(const std::vector<Rank>& ranks) {
  std::vector<Rank> lacking = ranks;
  std::erase_if(lacking, [&](Rank rank) { return !have_manifest_.insert(rank).second; });
  state_.group.broadcaster().send(lacking, plan_.manifest);
  for (const Rank rank : ranks) {
    state_.send(rank, plan_.starts[rank]);
    if (seal_) state_.send(rank, *seal_);
  }
}

void CopyPhase::send_role(Rank rank) const { state_.send(rank, role_of(state_, plan_, rank)); }

// Makes a member the writer of a destination, with what its earlier writer had to leave alone.
void CopyPhase::appoint(Rank rank, Rank predecessor) {
  for (Rank other = 0; other < state_.members.size(); ++other) {
    if (other == rank || !state_.members[other].follows(predecessor)) continue;
    state_.follow(other, rank);
    if (state_.members[other].active()) send_role(other);
  }
  state_.members[rank].role = DestinationRole::writer;
  msg::Start& orders = plan_.starts[rank];
  orders.writes = true;
  orders.serves_own = state_.members[rank].has_files();
  orders.spared = plan_.starts[predecessor].spared;
  orders.collective = false;
  send_role(rank);
  start({rank});
}

void CopyPhase::admit(Rank rank, const std::vector<Rank>& marks) {
  const auto first_marker = [&](const TransferState::Test& is) {
    const auto found = std::ranges::find_if(
        marks, [&](Rank other) { return other != rank && is(state_.members[other]); });
    return found == marks.end() ? rank : *found;
  };
  have_manifest_.erase(rank);
  topology_ = Topology(state_.roster);
  if (!state_.members[rank].pending()) {
    send_role(rank);
    return;
  }
  const Rank writer = first_marker(&MemberState::is_writing);
  if (writer != rank) state_.follow(rank, writer);
  const bool is_ready =
      state_.members[rank].role == DestinationRole::at_source || state_.members[writer].published();
  if (is_ready || writer != rank) {
    send_role(rank);
    if (is_ready) state_.send(rank, msg::Confirm{plan_.sentinels});
  } else {
    appoint(rank, state_.members[rank].writes() ? rank : first_marker(&MemberState::writes));
  }
  on_member_changed();
}

void CopyPhase::confirm(const TransferState::Test& is_ready) {
  state_.send_to(state_.ranks_where([&](const MemberState& member) {
    return member.pending() && !member.confirms && is_ready(member);
  }),
                 msg::Confirm{plan_.sentinels});
}

void CopyPhase::on_message(Rank rank, const Message& message) {
  if (const auto* call = std::get_if<msg::CallBack>(&message)) {
    if (call->peer < state_.members.size())
      state_.send(call->peer, msg::CallBack{rank, call->link});
    return;
  }
  if (std::holds_alternative<msg::Sealed>(message) &&
      !std::exchange(state_.members[rank].sealed, true)) {
    has_new_seals_ = true;
    // Its own would be lost with it. The others' can wait for the next tick.
    if (rank == state_.context.rank) announce_seals();
  }
  if (nccl_) nccl_->on_message(rank, message);
  if (shares_) shares_->on_message(rank, message);
  release_seal_if_due();
}

void CopyPhase::announce_seals() {
  if (!std::exchange(has_new_seals_, false)) return;
  state_.send_to(state_.ranks_where([](const MemberState& member) {
    return member.active() && (member.writes() || member.has_files());
  }),
                 msg::Seals{to_runs(state_.ranks_where(&MemberState::sealed))});
}

void CopyPhase::on_published(Rank rank) {
  if (state_.followed.contains(rank))
    confirm([&](const MemberState& member) { return member.follows(rank); });
}

void CopyPhase::on_member_changed() {
  if (nccl_) nccl_->on_member_changed();
  for (const MemberState& member : state_.members) {
    if (needs_writer(member) && state_.members[member.writer].copy == CopyState::none)
      replace_writer(member.writer);
  }
  // A source that has not sealed its files has not read them all, so nobody else has them. In a dry
  // run nobody keeps what it has read, so not even a member that is done can stand in for it.
  const bool all_are_needed =
      state_.terms.dry_run && std::ranges::any_of(state_.members, &MemberState::pending);
  if (std::ranges::any_of(state_.members, [&](const MemberState& member) {
        return has_lost_its_files(member) && (all_are_needed || (!seal_ && !member.sealed));
      })) {
    fail_for_lost_owner();
  }
  for (const RouteController::Member& member : routed_members()) controller_.update(member);
  send_routes();
  release_seal_if_due();
}

// If the writer was lost, one of its followers takes over. If its disk failed, theirs is that disk.
void CopyPhase::replace_writer(Rank writer) {
  const MemberState& lost = state_.members[writer];
  const std::vector<Rank> followers = state_.ranks_where(
      [&](const MemberState& member) { return needs_writer(member) && member.writer == writer; });
  // Only a member that has listed a source in the folder knows which files there to leave alone.
  if (!lost.connected() && !lost.in_place) {
    appoint(followers.front(), writer);
    return;
  }
  if (lost.may_return > Seconds(0)) return;
  const Error cause = lost.report.error.value_or(Error{});
  for (const Rank rank : followers) {
    MemberState& member = state_.members[rank];
    member.copy = CopyState::none;
    member.report.error = {.code = cause.code,
                           .host = member.report.host,
                           .path = cause.path,
                           .cause = fmt::format("it shares its destination with {}, which failed",
                                                state_.describe(writer)),
                           .remedy = cause.remedy};
  }
}

void CopyPhase::fail_for_lost_owner() const {
  const auto owner = std::ranges::find_if(state_.members, has_lost_its_files);
  Error error = owner->loss.value_or(on_host(
      loss_of(static_cast<Rank>(owner->report.rank), "it was restarted"), owner->report.host));
  error.cause += ", and it was the only holder of some of the files";
  throw Failure(std::move(error));
}

void CopyPhase::tick() {
  plans_in_tick_ = 0;
  controller_.tick();
  if (nccl_) nccl_->tick();
  if (shares_) shares_->tick();
  announce_seals();
  if (controller_.starved()) fail_for_lost_owner();
  send_routes();
  bool gave_up = false;
  for (MemberState& member : state_.members) {
    const auto rank = static_cast<Rank>(member.report.rank);
    if (const Slowness slow = controller_.slowness(rank);
        std::exchange(member.report.slow, slow) != slow)
      state_.context.debug("what is slow at {}: {}", state_.describe(rank), to_string(slow));
    if (member.connected() || member.may_return <= Seconds(0)) continue;
    member.may_return -= kHeartbeatPeriod;
    gave_up = gave_up || member.may_return <= Seconds(0);
  }
  // The seal may have waited for a member that has come back since, and wants no copy.
  gave_up ? on_member_changed() : release_seal_if_due();
}

void CopyPhase::judge_the_network() const {
  if (controller_.suspects_the_network() && !topology_.is_stated) {
    state_.context.advise("locality",
                          "many links were slow, and no one host was the cause; if racks share an "
                          "uplink, give each member its --locality");
  }
  for (MemberState& member : state_.members) {
    const auto ranks =
        controller_.reachability().unreached_by(static_cast<Rank>(member.report.rank));
    member.report.unreachable.assign(ranks.begin(), ranks.end());
  }
}

void CopyPhase::send_routes() {
  // When a whole pod is lost, a plan for each member of it would look like a stall of our own.
  constexpr int kMostPlansInTick = 8;
  Plan changes = ++plans_in_tick_ > kMostPlansInTick ? Plan() : controller_.take_changes();
  if (plan_.has_deltas && !changes.empty()) {
    for (const Rank rank :
         upstreams_of(state_.ranks_where(&MemberState::has_base), controller_.plan())) {
      const MemberState& member = state_.members[rank];
      if (!member.has_base && member.is_writing() && pass_deltas_.insert(rank).second)
        changes.emplace(rank, controller_.plan().at(rank));
    }
  }
  for (const auto& [rank, routes] : changes) {
    state_.context.debug("{} now receives from {}", state_.describe(rank),
                         routes.empty() ? "nobody" : state_.describe(routes.front().upstream));
    state_.send(rank,
                msg::Reroute{routes, pass_deltas_.contains(rank), controller_.placement(rank)});
  }
  if (shares_) shares_->follow_plan();
}

// A source seals its files once they have all been read. Nobody reads the files of a lone writer
// that has them in place, and a dry run reads only some.
void CopyPhase::release_seal_if_due() {
  if (seal_ || (shares_ && !shares_->seal())) return;
  const auto is_unsealed = [&](const MemberState& owner) {
    if (!owner.owns || owner.sealed || state_.terms.dry_run) return false;
    return !owner.in_place || !owner.is_writing() ||
           std::ranges::any_of(state_.members, [&](const MemberState& other) {
             return other.may_return > Seconds(0) || (&other != &owner && other.is_writing());
           });
  };
  if (state_.any(is_unsealed, unsealed_hint_)) return;
  announce_seals();
  seal_ = {shares_ ? shares_->seal() : std::nullopt};
  state_.send_to(state_.ranks_where(&MemberState::is_writing), *seal_);
}

}  // namespace weightcast
