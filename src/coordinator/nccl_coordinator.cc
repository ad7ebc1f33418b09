#include "coordinator/nccl_coordinator.h"

#include <algorithm>

#include "core/limits.h"

namespace weightcast {
namespace {

// Opening a GPU can stall a whole process for a second or two.
constexpr Seconds kLongestSilenceInPass{5};

}  // namespace

NcclCoordinator::NcclCoordinator(const TransferState& state, const RouteController& controller,
                                 const std::vector<Rank>& ranks, std::uint32_t round_bytes)
    : state_(state), controller_(controller), round_bytes_(round_bytes) {
  for (const Rank rank : ranks) participants_[rank];
}

std::vector<Rank> NcclCoordinator::ranks() const {
  std::vector<Rank> all(participants_.size());
  std::ranges::transform(participants_, all.begin(), [](const auto& item) { return item.first; });
  return all;
}

void NcclCoordinator::on_message(Rank rank, const Message& message) {
  const auto found = participants_.find(rank);
  if (found == participants_.end()) return;
  if (const auto* lacking = std::get_if<msg::Lacking>(&message)) {
    found->second.lacking = *lacking;
    begin_if_ready();
  } else if (std::holds_alternative<msg::Rendezvous>(message)) {
    state_.send_to(ranks(), message);
  } else if (const auto* over = std::get_if<msg::PassEnded>(&message)) {
    found->second.done = true;
    if (over->failure) call_off(*over->failure);
  }
}

void NcclCoordinator::on_member_changed() {
  for (const Rank rank : ranks()) {
    const MemberState& member = state_.members[rank];
    if (!member.active() || (member.writes() && member.copy == CopyState::none))
      lose(rank, "failed");
  }
}

void NcclCoordinator::tick() {
  const Seconds timeout = std::min(kLongestSilenceInPass, state_.context.options.peer_timeout / 2);
  std::vector<Rank> relays = controller_.relays();
  std::ranges::sort(relays);
  for (const Rank rank : ranks()) {
    const auto found = participants_.find(rank);
    if (found == participants_.end()) return;
    // A member that is out of the plan may get no digests until the others have finished.
    const bool sidelined = !found->second.lacking && state_.members[rank].writes() &&
                           !std::ranges::binary_search(relays, rank);
    if (sidelined || controller_.silence(rank) > timeout) lose(rank, "fell silent");
  }
}

void NcclCoordinator::lose(Rank rank, const std::string& what_happened) {
  const auto found = participants_.find(rank);
  if (found == participants_.end() || found->second.done) return;
  const Error why{.code = ErrorCode::transport,
                  .host = state_.roster[rank].host,
                  .cause = fmt::format("rank {} {} {} the NCCL transfer", rank, what_happened,
                                       begun_ ? "during" : "before"),
                  .remedy = "see what happened to it"};
  if (begun_) {
    call_off(why);
    return;
  }
  participants_.erase(found);
  state_.send(rank, msg::PassEnded{why});
  begin_if_ready();
}

void NcclCoordinator::begin_if_ready() {
  if (begun_ || participants_.empty() || !std::ranges::all_of(participants_, [](const auto& item) {
        return item.second.lacking.has_value();
      })) {
    return;
  }
  begun_ = true;
  msg::Pass order{.ranks = to_runs(ranks()), .round_bytes = round_bytes_, .reuse = true};
  const std::string id = participants_.begin()->second.lacking.value_or(msg::Lacking{}).kept_id;
  for (auto& [rank, member] : participants_) {
    const msg::Lacking lacking =
        std::exchange(member.lacking, msg::Lacking{}).value_or(msg::Lacking{});
    order.chunks = unite(order.chunks, lacking.chunks);
    order.reuse = order.reuse && lacking.kept_id == id && lacking.kept_ranks == order.ranks;
  }
  order.chunks.resize(std::min(order.chunks.size(), limits::kRunsPerPass));
  state_.context.debug("the NCCL transfer begins with {} members", participants_.size());
  state_.send_to(ranks(), order);
}

void NcclCoordinator::call_off(const Error& failure) {
  state_.send_to(ranks(), msg::PassEnded{failure});
  participants_.clear();
}

}  // namespace weightcast
