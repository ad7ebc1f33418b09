#include "coordinator/admission.h"

#include "base/fail.h"
#include "coordinator/lister_election.h"
#include "coordinator/spelling.h"
#include "engine/preparation.h"

namespace weightcast {

void Admission::open(Rank rank, bool lists) {
  waiting_[rank] = {.lists = lists};
  MemberState& member = state_.members[rank];
  member.connected = true;
  member.active = member.wants_copy = member.sees_source = member.has_manifest = false;
  member.expelled = member.copy_spoiled = false;
  member.counters = {};
  // Keeps the transfer from ending meanwhile.
  member.may_return = state_.context.options.peer_timeout;
}

std::vector<Rank> Admission::idle_for(Seconds limit) const {
  std::vector<Rank> ranks;
  for (const auto& [rank, latecomer] : waiting_) {
    if (Clock::now() - latecomer.last_heard > limit) ranks.push_back(rank);
  }
  return ranks;
}

void Admission::on_message(Rank rank, const Message& message, CopyPhase* copy) {
  Latecomer& latecomer = waiting_.at(rank);
  latecomer.last_heard = Clock::now();
  // Of a listing that nobody needs any more, only its end counts.
  const bool ends_inquiry = ListerElection::ends_with(message);
  if (ListerElection::concerns(message) && !(ends_inquiry && latecomer.lists)) return;
  if (copy == nullptr) {
    latecomer.said = message;
  } else if (const auto* begin = std::get_if<msg::Begin>(&message)) {
    on_begin(rank, *begin, *copy);
  } else if (ends_inquiry && !wants_copy(state_.terms, rank, state_.roster[rank].stores)) {
    let_in(rank);
  } else if (ends_inquiry || std::holds_alternative<msg::Listed>(message)) {
    state_.send(rank, copy->agreement().mark);
  } else if (const auto* marked = std::get_if<msg::Marked>(&message)) {
    state_.members[rank].sees_source = marked->sees_source;
    state_.send(rank, msg::Look{});
  } else if (const auto* looked = std::get_if<msg::Looked>(&message)) {
    let_in(rank);
    copy->admit(rank, from_runs(looked->marks, state_.members.size()));
  }
}

void Admission::resume(CopyPhase& copy) {
  for (const auto& [rank, latecomer] : std::map(waiting_)) {
    if (latecomer.said) on_message(rank, *latecomer.said, &copy);
  }
}

std::optional<Error> Admission::objection_to(Rank rank, const msg::Begin& begin) const {
  const msg::Terms& terms = state_.terms;
  if (begin.terms != terms) {
    return make_error(ErrorCode::mismatch,
                      fmt::format("rank {} came back with another command: '{}', and not '{}'",
                                  rank, spell(begin.terms), spell(terms)),
                      "give every member the same one");
  }
  if (!state_.members[rank].unproven || !terms.call_id.empty()) return std::nullopt;
  std::vector<MemberCall> present;
  for (Rank other = 0; other < state_.members.size(); ++other) {
    if (const auto& paths = state_.members[other].paths)
      present.push_back({other, state_.roster[other].host, *paths});
  }
  if (makes_same_call({rank, state_.roster[rank].host, begin.paths}, present, terms.operation,
                      terms.root, terms.delete_extra)) {
    return std::nullopt;
  }
  const auto& earlier = state_.members[rank].paths;
  return make_error(
      ErrorCode::mismatch,
      fmt::format(
          "rank {}{} was refused, because it does not seem to make the same call as the "
          "running transfer: it gives {}, and {} gave {}",
          rank,
          state_.members[rank].left_out ? " joined too late for its files to be gathered, and" : "",
          spell(begin.paths), earlier ? "its earlier process" : "rank 0",
          spell(earlier.value_or(state_.members.front().paths.value_or(CallPaths{})))),
      "start it at the call that the others are in; if this is that call, give all members one "
      "--call-id");
}

void Admission::on_begin(Rank rank, const msg::Begin& begin, CopyPhase& copy) {
  MemberState& member = state_.members[rank];
  if (const auto objection = objection_to(rank, begin)) {
    const Error error = on_host(*objection, member.report.host);
    state_.context.log(LogLevel::warning, error.message());
    close(rank);
    state_.expel(rank, error);
    return;
  }
  member.unproven = false;
  member.paths = begin.paths;
  if (!wants_copy(state_.terms, rank, state_.roster[rank].stores)) {
    let_in(rank);
  } else if (begin.source && begin.in_place && begin.terms.operation != Operation::broadcast) {
    // Its listing is of use only to itself: it says which of its files to leave alone.
    state_.send(rank, msg::List{});
  } else {
    state_.send(rank, copy.agreement().mark);
  }
}

void Admission::let_in(Rank rank) {
  close(rank);
  MemberState& member = state_.members[rank];
  member.active = true;
  member.may_return = {};
  member.published = false;
  member.report.error.reset();
  if (!member.left_out) return;
  member.report.error =
      on_host(make_error(ErrorCode::timeout,
                         fmt::format("rank {} joined too late for its files to be gathered", rank),
                         "run again, with a longer --join-timeout"),
              member.report.host);
}

}  // namespace weightcast
