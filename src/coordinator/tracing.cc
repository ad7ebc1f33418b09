#include "coordinator/tracing.h"

#include "base/strings.h"
#include "engine/timeline.h"

namespace weightcast {
namespace {

std::string doing(const TransferState& state, const Heartbeat& heartbeat) {
  if (heartbeat.assembled) return "publishing";
  std::vector<std::string> parents;
  for (const Flow& flow : heartbeat.in) {
    if (flow.peer < state.roster.size()) parents.push_back(state.describe(flow.peer));
  }
  return parents.empty() ? "transferring" : "receiving from " + list_some(parents);
}

}  // namespace

void trace_message(const TransferState& state, Rank rank, const Message& message) {
  if (!state.context.timeline) return;
  Timeline& timeline = *state.context.timeline;
  const MemberState& member = state.members[rank];
  if (const auto* update = std::get_if<msg::Update>(&message)) {
    timeline.on_heartbeat(rank, update->heartbeat, update->counters);
    if (member.is_writing() && !member.published)
      timeline.set_doing(rank, doing(state, update->heartbeat));
  } else if (std::holds_alternative<msg::Begin>(message)) {
    timeline.set_doing(rank, "negotiating");
  } else if (std::holds_alternative<msg::Published>(message)) {
    timeline.set_doing(rank, "complete, and serving");
  } else if (const auto* stopped = std::get_if<msg::Stopped>(&message)) {
    timeline.on_heartbeat(rank, {.span = Clock::now() - state.began}, stopped->counters);
    timeline.set_doing(rank, "");
  } else if (const auto* fallback = std::get_if<msg::Fallback>(&message);
             fallback != nullptr && !fallback->expected) {
    timeline.mark(rank, fallback->why.cause);
  }
}

void trace_start(const TransferState& state) {
  if (!state.context.timeline) return;
  for (const Rank rank : state.ranks_where(&MemberState::active))
    state.context.timeline->set_doing(rank,
                                      state.members[rank].writes ? "transferring" : "serving");
}

}  // namespace weightcast
