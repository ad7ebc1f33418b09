#include "engine/coordinator/admission.h"

#include "base/fail.h"
#include "engine/coordinator/inquiry.h"
#include "engine/coordinator/spelling.h"
#include "engine/preparation.h"

namespace weightcast {

void Admission::open(Rank rank, bool lists) {
  waiting_[rank] = {.lists = lists};
  Standing& member = books_.members[rank];
  member.connected = true;
  member.active = member.wants_copy = member.sees_source = member.has_manifest = false;
  member.expelled = member.copy_spoiled = false;
  member.counters = {};
  // Keeps the transfer from ending meanwhile.
  member.may_return = books_.context.options.peer_timeout;
}

std::vector<Rank> Admission::idle_for(Seconds limit) const {
  std::vector<Rank> ranks;
  for (const auto& [rank, latecomer] : waiting_) {
    if (Clock::now() - latecomer.last_heard > limit) ranks.push_back(rank);
  }
  return ranks;
}

void Admission::on_message(Rank rank, const Message& message, Supervision* supervision) {
  Latecomer& latecomer = waiting_.at(rank);
  latecomer.last_heard = Clock::now();
  // Of a listing that nobody needs any more, only its end counts.
  const bool ends_inquiry = Inquiry::ends_with(message);
  if (Inquiry::concerns(message) && !(ends_inquiry && latecomer.lists)) return;
  if (supervision == nullptr) {
    latecomer.said = message;
  } else if (const auto* begin = std::get_if<msg::Begin>(&message)) {
    on_begin(rank, *begin, *supervision);
  } else if (ends_inquiry && !wants_copy(books_.terms, rank, books_.roster[rank].stores)) {
    let_in(rank);
  } else if (ends_inquiry || std::holds_alternative<msg::Listed>(message)) {
    books_.send(rank, supervision->agreement().mark);
  } else if (const auto* marked = std::get_if<msg::Marked>(&message)) {
    books_.members[rank].sees_source = marked->sees_source;
    books_.send(rank, msg::Look{});
  } else if (const auto* looked = std::get_if<msg::Looked>(&message)) {
    let_in(rank);
    supervision->admit(rank, from_runs(looked->marks, books_.members.size()));
  }
}

void Admission::resume(Supervision& supervision) {
  for (const auto& [rank, latecomer] : std::map(waiting_)) {
    if (latecomer.said) on_message(rank, *latecomer.said, &supervision);
  }
}

std::optional<Error> Admission::objection_to(Rank rank, const msg::Begin& begin) const {
  const msg::Terms& terms = books_.terms;
  if (begin.terms != terms) {
    return make_error(ErrorCode::mismatch,
                      fmt::format("rank {} came back with another command: '{}', and not '{}'",
                                  rank, spell(begin.terms), spell(terms)),
                      "give every member the same one");
  }
  if (!books_.members[rank].unproven || !terms.call_id.empty()) return std::nullopt;
  std::vector<MemberCall> present;
  for (Rank other = 0; other < books_.members.size(); ++other) {
    if (const auto& paths = books_.members[other].paths)
      present.push_back({other, books_.roster[other].host, *paths});
  }
  if (makes_same_call({rank, books_.roster[rank].host, begin.paths}, present, terms.operation,
                      terms.root, terms.delete_extra)) {
    return std::nullopt;
  }
  const auto& earlier = books_.members[rank].paths;
  return make_error(
      ErrorCode::mismatch,
      fmt::format(
          "rank {}{} was refused, because it does not seem to make the same call as the "
          "running transfer: it gives {}, and {} gave {}",
          rank,
          books_.members[rank].left_out ? " joined too late for its files to be gathered, and" : "",
          spell(begin.paths), earlier ? "its earlier process" : "rank 0",
          spell(earlier.value_or(books_.members.front().paths.value_or(CallPaths{})))),
      "start it at the call that the others are in; if this is that call, give all members one "
      "--call-id");
}

void Admission::on_begin(Rank rank, const msg::Begin& begin, Supervision& supervision) {
  Standing& member = books_.members[rank];
  if (const auto objection = objection_to(rank, begin)) {
    const Error error = on_host(*objection, member.report.host);
    books_.context.log(LogLevel::warning, error.message());
    close(rank);
    books_.expel(rank, error);
    return;
  }
  member.unproven = false;
  member.paths = begin.paths;
  if (!wants_copy(books_.terms, rank, books_.roster[rank].stores)) {
    let_in(rank);
  } else if (begin.source && begin.in_place && begin.terms.operation != Operation::broadcast) {
    // Its listing is of use only to itself: it says which of its files to leave alone.
    books_.send(rank, msg::List{});
  } else {
    books_.send(rank, supervision.agreement().mark);
  }
}

void Admission::let_in(Rank rank) {
  close(rank);
  Standing& member = books_.members[rank];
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
