#include "coordinator/reporting.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "control/terms.h"

namespace weightcast {
namespace {

// Scripts read rank 0's output, so a moment's silence on its part must not move that elsewhere.
int reporter_of(const TransferState& state) {
  const bool is_there =
      state.group.is_present(0) && state.members.front().presence < Presence::expelled;
  return is_there ? 0 : static_cast<int>(state.context.rank);
}

std::optional<Error> why_unfinished(const TransferState& state, const MemberState& member) {
  const auto rank = static_cast<Rank>(member.report.rank);
  if (member.published() ||
      (!wants_copy(state.terms, rank, state.roster[rank]) && !member.joining() && member.resumed))
    return std::nullopt;
  const bool is_late = !member.has_called && state.group.is_present(rank) &&
                       state.group.silence_of(rank) < kGraceWithQuorum;
  return on_host(make_error(ErrorCode::timeout,
                            fmt::format("the others finished without rank {}, which {}", rank,
                                        is_late ? "had not made the call" : "did not answer"),
                            "make the call again on every member, or raise --min-members"),
                 member.report.host);
}

}  // namespace

Progress make_progress(const TransferState& state) {
  Progress progress{.files = state.files,
                    .bytes = state.bytes,
                    .bytes_done = state.bytes,
                    .seconds = state.elapsed(),
                    .reporter = reporter_of(state)};
  for (const MemberState& member : state.members) {
    if (member.copy == CopyState::none) continue;
    ++progress.members;
    if (member.published()) {
      ++progress.members_complete;
    } else if (member.writes() && member.counters.verified <= progress.bytes_done) {
      progress.bytes_done = member.counters.verified;
      progress.slowest_rank = member.report.rank;
      progress.slowest_host = member.report.host;
    }
  }
  return progress;
}

Report make_report(const TransferState& state, const std::optional<Error>& error) {
  const auto& members = state.members;
  Report report{.files = state.files,
                .bytes = state.bytes,
                .seconds = state.elapsed(),
                .dry_run = state.terms.dry_run,
                .bench_mode = state.terms.bench_mode,
                .revision = state.revision,
                .error = error,
                .destination = state.destination,
                .coordinator = static_cast<int>(state.context.rank),
                .reporter = reporter_of(state)};
  if (std::ranges::none_of(members, &MemberState::published)) {
    for (const MemberState& member : members) {
      if (!report.error) report.error = member.report.error;
    }
  }
  for (const MemberState& member : members) {
    NodeReport& node = report.nodes.emplace_back(member.report);
    if (member.published() && member.files != FilesState::left_out) node.error.reset();
    if (!node.error && !report.error) node.error = why_unfinished(state, member);
    node.state = member.published() || !report.error ? NodeState::complete : NodeState::stopped;
    if (node.error) node.state = NodeState::failed;
    if (!member.published()) node.seconds = report.seconds;
    member.counters.copy_to(node);
    if (member.role == DestinationRole::follower)
      node.shares_with = static_cast<int>(member.writer);
    if (member.role == DestinationRole::at_source &&
        std::cmp_not_equal(node.rank, state.terms.root))
      node.shares_with = static_cast<int>(state.terms.root);
  }
  return report;
}

}  // namespace weightcast
