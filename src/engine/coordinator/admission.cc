#include "engine/coordinator/admission.h"

#include "base/fail.h"
#include "engine/preparation.h"

namespace weightcast {

void Admission::open(Rank rank) {
  begun_[rank].reset();
  Standing& member = books_.members[rank];
  member.connected = true;
  member.published = member.wants_copy = member.sees_source = member.has_manifest = false;
  member.counters = {};
  // Keeps the transfer from ending meanwhile.
  member.may_return = books_.context.options.peer_timeout;
}

void Admission::on_message(Rank rank, const Message& message, Supervision* supervision) {
  if (const auto* begin = std::get_if<msg::Begin>(&message)) {
    begun_[rank] = *begin;
    if (supervision != nullptr) resume(*supervision);
  } else if (supervision == nullptr) {
    return;
  } else if (std::holds_alternative<msg::Listed>(message)) {
    books_.send(rank, supervision->agreement().mark);
  } else if (const auto* marked = std::get_if<msg::Marked>(&message)) {
    books_.members[rank].sees_source = marked->sees_source;
    books_.send(rank, msg::Look{});
  } else if (const auto* looked = std::get_if<msg::Looked>(&message)) {
    let_in(rank);
    supervision->admit(rank, looked->lowest_mark);
  }
}

void Admission::resume(Supervision& supervision) {
  for (const auto& [rank, begin] : std::map(begun_)) {
    if (!begin) continue;
    begun_[rank].reset();
    on_begin(rank, *begin, supervision);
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
  member.report.error.reset();
}

}  // namespace weightcast
