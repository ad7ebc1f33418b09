#include "engine/coordinator/tracing.h"

#include "base/strings.h"
#include "engine/timeline.h"

namespace weightcast {
namespace {

std::string doing(const Books& books, const Pulse& pulse) {
  if (pulse.assembled) return "publishing";
  std::vector<std::string> parents;
  for (const Flow& flow : pulse.in) {
    if (flow.peer < books.roster.size()) parents.push_back(books.describe(flow.peer));
  }
  return parents.empty() ? "transferring" : "receiving from " + list_some(parents);
}

}  // namespace

void trace_message(const Books& books, Rank rank, const Message& message) {
  if (!books.context.timeline) return;
  Timeline& timeline = *books.context.timeline;
  const Standing& member = books.members[rank];
  if (const auto* update = std::get_if<msg::Update>(&message)) {
    timeline.on_pulse(rank, update->pulse, update->counters);
    if (member.is_writing() && !member.published)
      timeline.set_doing(rank, doing(books, update->pulse));
  } else if (std::holds_alternative<msg::Begin>(message)) {
    timeline.set_doing(rank, "negotiating");
  } else if (std::holds_alternative<msg::Published>(message)) {
    timeline.set_doing(rank, "complete, and serving");
  } else if (const auto* stopped = std::get_if<msg::Stopped>(&message)) {
    timeline.on_pulse(rank, {.span = Clock::now() - books.began}, stopped->counters);
    timeline.set_doing(rank, "");
  } else if (const auto* fallback = std::get_if<msg::Fallback>(&message);
             fallback != nullptr && !fallback->expected) {
    timeline.mark(rank, fallback->why.cause);
  }
}

void trace_start(const Books& books) {
  if (!books.context.timeline) return;
  for (const Rank rank : books.ranks_where(&Standing::active))
    books.context.timeline->set_doing(rank,
                                      books.members[rank].writes ? "transferring" : "serving");
}

}  // namespace weightcast
