#include "coordinator/call_checks.h"

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "control/terms.h"

namespace weightcast {

// Before a transfer has started, a script that was restarted looks like a member with paths of its
// own, which is allowed. So this can only warn.
void warn_of_odd_paths(const TransferState& state) {
  const msg::Terms& terms = state.terms;
  if (terms.operation != Operation::broadcast || !terms.delete_extra || !terms.call_id.empty())
    return;
  const auto& root = state.members[terms.root].paths;
  const auto usual = state.ranks_where([&](const MemberState& member) {
    return root && member.paths && member.paths->source == root->source;
  });
  const auto odd = state.ranks_where([&](const MemberState& member) {
    return root && member.paths && member.paths->source != root->source;
  });
  if (odd.empty() || odd.size() > usual.size()) return;
  state.context.advise(
      "odd paths",
      fmt::format("{} gives {}, where the root gives {}; if it may be in another call of its "
                  "script, give each call a --call-id",
                  state.describe(odd.front()),
                  spell(state.members[odd.front()].paths.value_or(CallPaths{})),
                  spell(root.value_or(CallPaths{}))));
}

// A node whose save has failed looks just like a new node that has nothing to give.
void name_those_without_files(const TransferState& state, const std::vector<Answers>& all) {
  const msg::Terms& terms = state.terms;
  if (terms.operation != Operation::all_gather && terms.operation != Operation::gather) return;
  std::vector<Rank> ranks;
  std::vector<std::string> names;
  for (const Rank rank : state.ranks_where(&MemberState::active)) {
    const Answers& answers = all[rank];
    const bool gives = answers.source() != nullptr && all[answers.lister].files > 0;
    if (gives || !answers.begin || !state.roster[rank].stores) continue;
    ranks.push_back(rank);
    names.push_back(
        fmt::format("{}, where {} {}", state.describe(rank), answers.begin->paths.source,
                    answers.source() == nullptr ? "does not exist" : "has no file to send"));
  }
  const bool any_gives = std::ranges::any_of(all, &Answers::files);
  if (ranks.empty() || !any_gives) return;
  const std::string cause = "no files come from " + list_some(names);
  if (terms.require_all) {
    throw Failure({.code = ErrorCode::source,
                   .host = state.roster[ranks.front()].host,
                   .cause = cause + ", so no destination was changed",
                   .remedy = "see why they are missing there, or leave out --require-all"});
  }
  const std::string warning = cause + "; --require-all makes this an error";
  state.context.log(LogLevel::warning, warning);
  std::erase(ranks, state.context.rank);
  state.send_to(ranks, msg::Warning{warning});
}

std::optional<Error> objection_to(const TransferState& state, Rank rank, const msg::Begin& begin) {
  const msg::Terms& terms = state.terms;
  if (begin.terms != terms) {
    return make_error(ErrorCode::mismatch,
                      fmt::format("rank {} came back with another command: '{}', and not '{}'",
                                  rank, spell(begin.terms), spell(terms)),
                      "give every member the same one");
  }
  if (!state.members[rank].call_unchecked || !terms.call_id.empty()) return std::nullopt;
  std::vector<MemberCall> present;
  for (Rank other = 0; other < state.members.size(); ++other) {
    if (const auto& paths = state.members[other].paths)
      present.push_back({other, state.roster[other].host, *paths});
  }
  if (makes_same_call({rank, state.roster[rank].host, begin.paths}, present, terms.operation,
                      terms.root, terms.delete_extra)) {
    return std::nullopt;
  }
  const auto& earlier = state.members[rank].paths;
  const MemberCall other = present.empty() ? MemberCall{} : present.front();
  return make_error(
      ErrorCode::mismatch,
      fmt::format("rank {}{} was refused, because it does not seem to make the same call as the "
                  "running transfer: it gives {}, and {} gave {}",
                  rank,
                  state.members[rank].files == FilesState::left_out
                      ? " joined too late for its files to be gathered, and"
                      : "",
                  spell(begin.paths),
                  earlier ? "its earlier process" : fmt::format("rank {}", other.rank),
                  spell(earlier.value_or(other.paths))),
      "start it at the call that the others are in; if this is that call, give all members one "
      "--call-id");
}

}  // namespace weightcast
