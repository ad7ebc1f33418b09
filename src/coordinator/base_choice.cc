#include "coordinator/base_choice.h"

#include <algorithm>

namespace weightcast {

std::optional<BaseChoice> choose_base(const TransferState& state,
                                      const std::vector<Answers>& answers) {
  // NCCL sends the same bytes to all.
  if (state.terms.nccl || state.terms.bench_mode != BenchMode::none ||
      state
          .ranks_where([](const MemberState& member) { return member.writes() && member.has_base; })
          .empty()) {
    return std::nullopt;
  }
  // Chunks enter a pull at any writer.
  const std::vector<Rank> makers = state.ranks_where(
      state.terms.operation == Operation::pull ? &MemberState::writes : &MemberState::has_files);
  std::map<std::uint64_t, std::size_t> votes;
  std::optional<BaseChoice> choice;
  std::size_t most = 0;
  for (const Rank rank : makers) {
    const auto& begin = answers[rank].begin;
    if (!begin || !begin->base) continue;
    Digest key;
    for (const auto& [path, digest] : begin->base->files)
      key = chain(chain(key, digest_of(path)), digest);
    if (++votes[key.low] <= most) continue;
    ++most;
    choice = {*begin->base, most == makers.size()};
  }
  return choice;
}

}  // namespace weightcast
