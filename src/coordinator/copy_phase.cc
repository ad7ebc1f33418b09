#include "coordinator/copy_phase.h"

#include <algorithm>

#include "base/fail.h"

namespace weightcast {
namespace {

constexpr std::size_t kPlacesPerMessage = 65'536;

bool is_waiting(const MemberState& member) { return member.wants_copy && !member.published; }

bool has_lost_its_files(const MemberState& member) { return member.owns && !member.has_files; }

}  // namespace

CopyPhase::CopyPhase(TransferState& state, Agreement agreement)
    : state_(state),
      agreement_(std::move(agreement)),
      controller_(all_as_dispatched(), state.bytes,
                  agreement_.starts.front().granularity.batch_bytes) {
  if (agreement_.pull && !state_.terms.dry_run)
    shares_.emplace(state_, controller_, *agreement_.pull);
  std::vector<Rank> starting = state_.ranks_where(&MemberState::active);
  std::erase_if(starting, [&](Rank rank) {
    return !agreement_.starts[rank].writes && !agreement_.starts[rank].serves_own;
  });
  if (state_.terms.nccl && !state_.terms.dry_run && starting.size() > 1)
    nccl_.emplace(state_, controller_, starting, agreement_.round_bytes);
  for (const Rank rank : starting) start(rank, nccl_.has_value());
  confirm(&MemberState::sees_source);
}

RouteController::Member CopyPhase::as_dispatched(Rank rank) const {
  const MemberState& member = state_.members[rank];
  return {.rank = rank,
          .machine = state_.roster[rank].contact.network,
          .writes = member.is_writing(),
          .owns = member.owns && member.has_files};
}

std::vector<RouteController::Member> CopyPhase::all_as_dispatched() const {
  std::vector<RouteController::Member> members(state_.members.size());
  for (Rank rank = 0; rank < members.size(); ++rank) members[rank] = as_dispatched(rank);
  return members;
}

void CopyPhase::start(Rank rank, bool collective) {
  agreement_.starts[rank].collective = collective;
  if (!std::exchange(state_.members[rank].has_manifest, true)) {
    for (const Frame& page : agreement_.manifest) state_.send_frame(rank, page);
  }
  for (auto& page : in_pages(agreement_.reached[rank], kPlacesPerMessage)) {
    state_.send(rank, msg::Reached{std::move(page)});
  }
  state_.send(rank, agreement_.starts[rank]);
  if (seal_) state_.send(rank, *seal_);
}

// Makes a member the writer of a destination, with what its earlier writer had to leave alone.
void CopyPhase::appoint(Rank rank, Rank predecessor) {
  MemberState& member = state_.members[rank];
  member.writes = true;
  member.follows.reset();
  msg::Start& orders = agreement_.starts[rank];
  orders.writes = true;
  orders.serves_own = member.has_files;
  orders.spared = agreement_.starts[predecessor].spared;
  orders.bystanders = agreement_.starts[predecessor].bystanders;
  orders.sources = agreement_.sources;
  agreement_.reached[rank] = agreement_.reached[predecessor];
  start(rank, false);
}

void CopyPhase::admit(Rank rank, const std::vector<Rank>& marks) {
  MemberState& member = state_.members[rank];
  const auto first_marker = [&](const std::function<bool(const MemberState&)>& is) {
    const auto found =
        std::ranges::find_if(marks, [&](Rank other) { return is(state_.members[other]); });
    return found == marks.end() ? rank : *found;
  };
  const Rank writer = first_marker(&MemberState::is_writing);
  const Rank predecessor = first_marker(&MemberState::writes);
  member.wants_copy = true;
  member.writes = false;
  member.follows.reset();
  if (writer != rank) member.follows = writer;
  if (member.sees_source || state_.members[writer].published) {
    state_.send(rank, msg::Confirm{agreement_.sentinels});
  } else if (writer == rank) {
    // Whoever was waiting for the folder's last writer waits for this one now.
    for (MemberState& other : state_.members) {
      if (other.follows == predecessor) other.follows = rank;
    }
    appoint(rank, predecessor);
  }
  on_setback();
}

void CopyPhase::confirm(const std::function<bool(const MemberState&)>& is_ready) {
  const auto ready = state_.ranks_where(
      [&](const MemberState& member) { return is_waiting(member) && is_ready(member); });
  if (!ready.empty()) state_.send_to(ready, msg::Confirm{agreement_.sentinels});
}

void CopyPhase::on_heartbeat(Rank rank, const Heartbeat& heartbeat) {
  controller_.on_heartbeat(rank, heartbeat);
  if (nccl_) nccl_->on_heartbeat(rank);
}

void CopyPhase::on_message(Rank rank, const Message& message) {
  if (std::holds_alternative<msg::Sealed>(message)) state_.members[rank].sealed = true;
  if (nccl_) nccl_->on_message(rank, message);
  if (shares_) shares_->on_message(rank, message);
  if (shares_ && !shares_->seal()) return;
  release_seal_if_due();
}

void CopyPhase::on_published(Rank rank) {
  confirm([&](const MemberState& member) { return member.follows == rank; });
}

void CopyPhase::on_setback() {
  if (nccl_) nccl_->on_setback();
  for (const Rank rank : state_.ranks_where(is_waiting)) {
    if (const auto writer = state_.members[rank].follows) see_to_followers_of(*writer);
  }
  // A source that has not sealed its files has not read them all, so nobody else has them.
  if (!seal_ && std::ranges::any_of(state_.members, [](const MemberState& member) {
        return has_lost_its_files(member) && !member.sealed;
      })) {
    fail_for_lost_owner();
  }
  for (const RouteController::Member& member : all_as_dispatched()) controller_.update(member);
  send_routes();
  release_seal_if_due();
}

// If the writer itself was lost, one of them takes over. If its disk failed, theirs is that disk.
void CopyPhase::see_to_followers_of(Rank writer) {
  const MemberState& leader = state_.members[writer];
  if (leader.published || leader.wants_copy) return;
  const std::vector<Rank> followers = state_.ranks_where(
      [&](const MemberState& member) { return is_waiting(member) && member.follows == writer; });
  // Only a member that has listed a source in the folder knows which files there to leave alone.
  if (!leader.connected && !leader.in_place) {
    for (const Rank rank : followers) state_.members[rank].follows = followers.front();
    appoint(followers.front(), writer);
    return;
  }
  if (leader.may_return > Seconds(0)) return;
  const Error cause = leader.report.error.value_or(Error{});
  for (const Rank rank : followers) {
    MemberState& member = state_.members[rank];
    member.wants_copy = false;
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
  Error error = owner->loss.value_or(Error{});
  error.cause += ", and it was the only holder of some of the files";
  throw Failure(std::move(error));
}

void CopyPhase::tick() {
  controller_.tick();
  if (nccl_) nccl_->tick();
  if (controller_.starved()) fail_for_lost_owner();
  send_routes();
  bool gave_up = false;
  for (MemberState& member : state_.members) {
    member.report.slow = controller_.slowness(static_cast<Rank>(member.report.rank));
    if (member.connected || member.may_return <= Seconds(0)) continue;
    member.may_return -= kHeartbeatPeriod;
    gave_up = gave_up || member.may_return <= Seconds(0);
  }
  if (gave_up) on_setback();
}

void CopyPhase::send_routes() {
  for (const auto& [rank, routes] : controller_.take_changes()) {
    state_.context.debug("{} now takes from {}", state_.describe(rank),
                         routes.empty() ? "nobody" : state_.describe(routes.front().upstream));
    state_.send(rank, msg::Reroute{routes});
  }
  if (shares_) shares_->follow_plan();
}

// A source seals its files once they have all been read. Nobody reads the files of a lone writer
// that has them in place, and a dry run reads only some.
void CopyPhase::release_seal_if_due() {
  if (seal_ || (shares_ && !shares_->seal())) return;
  const std::vector<Rank> writers = state_.ranks_where(&MemberState::is_writing);
  const bool any_may_return = std::ranges::any_of(
      state_.members, [](const MemberState& member) { return member.may_return > Seconds(0); });
  for (const Rank rank : state_.ranks_where(&MemberState::owns)) {
    const MemberState& owner = state_.members[rank];
    const bool unread = owner.in_place && writers == std::vector{rank} && !any_may_return;
    if (!owner.sealed && !unread && !state_.terms.dry_run) return;
  }
  seal_ = {shares_ ? shares_->seal() : std::nullopt};
  state_.send_to(writers, *seal_);
}

std::vector<Rank> CopyPhase::awaited() const {
  return state_.ranks_where([](const MemberState& member) {
    return is_waiting(member) || member.may_return > Seconds(0);
  });
}

}  // namespace weightcast
