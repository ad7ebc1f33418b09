#include "engine/coordinator/admission.h"

#include "base/fail.h"
#include "engine/coordinator/inquiry.h"
#include "engine/preparation.h"

namespace weightcast {

void Admission::open(Rank rank, bool lists) {
  waiting_[rank] = {.lists = lists};
  Standing& member = books_.members[rank];
  member.connected = true;
  member.active = member.wants_copy = member.sees_source = member.has_manifest = false;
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

void Admission::on_begin(Rank rank, const msg::Begin& begin, Supervision& supervision) {
  if (begin.terms != books_.terms) {
    Standing& member = books_.members[rank];
    member.report.error = on_host(
        make_error(ErrorCode::mismatch, fmt::format("rank {} came back with another command", rank),
                   "give every member the same one"),
        member.report.host);
    member.may_return = {};
    close(rank);
    books_.send(rank, msg::Outcome{{.error = member.report.error}});
  } else if (!wants_copy(books_.terms, rank, books_.roster[rank].stores)) {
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
