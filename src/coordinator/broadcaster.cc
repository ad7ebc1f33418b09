#include "coordinator/broadcaster.h"

namespace weightcast {
namespace {

// Below this, sending costs the coordinator about as much as arranging for a relay does.
constexpr std::size_t kLeastBytesToRelay = 16 << 10;
constexpr std::size_t kChildren = 2;

}  // namespace

void Broadcaster::send(const std::vector<Rank>& ranks, const std::vector<Frame>& frames,
                       Effect effect) {
  std::size_t bytes = 0;
  for (const Frame& frame : frames) bytes += frame->size();
  if (bytes < kLeastBytesToRelay || ranks.size() <= kChildren + 1) {
    for (const Rank rank : ranks) {
      for (const Frame& frame : frames) send_(rank, frame);
    }
    return;
  }

  msg::BroadcastOffer offer{.id = ++next_id_,
                            .pieces = static_cast<std::uint32_t>(frames.size()),
                            .held = effect == Effect::held};
  Item& item = items_.try_emplace(offer.id, context_.loop).first->second;
  item.lacking = item.ranks = {ranks.begin(), ranks.end()};
  for (std::uint32_t index = 0; index < offer.pieces; ++index)
    item.pieces.push_back(make_frame(0, msg::BroadcastPiece{offer.id, index, *frames[index]}));
  std::vector<Rank> heap{context_.rank};
  for (const Rank rank : item.ranks) {
    offer.parent = heap[(heap.size() - 1) / kChildren];
    offer.contact = roster_[offer.parent].contact;
    if (rank != context_.rank) heap.push_back(rank);
    send_(rank, make_frame(0, offer));
    if (offer.parent == context_.rank) send_pieces(item, rank, 0);
  }
  if (offer.held) item.deadline.after(kLongestHold, [this, id = offer.id] { finish(id); });
}

void Broadcaster::send_pieces(const Item& item, Rank rank, std::size_t first) const {
  for (std::size_t i = first; i < item.pieces.size(); ++i) send_(rank, item.pieces[i]);
}

bool Broadcaster::on_message(Rank rank, const Message& message) {
  const auto* want = std::get_if<msg::BroadcastWant>(&message);
  const auto* done = std::get_if<msg::BroadcastDone>(&message);
  if (want == nullptr && done == nullptr) return false;
  const auto found = items_.find(want != nullptr ? want->id : done->id);
  if (found == items_.end()) return true;
  Item& item = found->second;
  if (want != nullptr) send_pieces(item, rank, want->first);
  if (done != nullptr && item.lacking.erase(rank) > 0 && item.lacking.empty()) finish(done->id);
  return true;
}

void Broadcaster::on_lost(Rank rank) {
  std::vector<std::uint64_t> complete;
  for (auto& [id, item] : items_) {
    item.ranks.erase(rank);
    if (item.lacking.erase(rank) > 0 && item.lacking.empty()) complete.push_back(id);
  }
  for (const std::uint64_t id : complete) finish(id);
}

void Broadcaster::finish(std::uint64_t id) {
  const auto node = items_.extract(id);
  const Item& item = node.mapped();
  for (const Rank rank : item.lacking) send_pieces(item, rank, 0);
  const Frame done = make_frame(0, msg::BroadcastDone{id});
  for (const Rank rank : item.ranks) send_(rank, done);
}

}  // namespace weightcast
