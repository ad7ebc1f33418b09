#include "member/broadcast_receiver.h"
#include "base/fail.h"

namespace weightcast {
namespace {

// A parent that is only slow costs the coordinator one more copy, and one that is frozen this much
// time.
constexpr Seconds kLongestSilenceOfParent{1};

}  // namespace

void BroadcastReceiver::Item::leave_parent() {
  silence.cancel();
  call.reset();
  if (parent) std::exchange(parent, nullptr)->drop();
}

void BroadcastReceiver::on_message(Envelope envelope) {
  if (const auto* piece = std::get_if<msg::BroadcastPiece>(&envelope.message)) {
    on_piece(*piece);
  } else if (const auto* done = std::get_if<msg::BroadcastDone>(&envelope.message)) {
    if (const auto item = items_.find(done->id); item != items_.end()) item->second.released = true;
  } else {
    if (const auto* offer = std::get_if<msg::BroadcastOffer>(&envelope.message)) on_offer(*offer);
    if (std::holds_alternative<msg::Farewell>(envelope.message)) flush();
    queue_.push_back(std::move(envelope));
  }
  drain();
}

void BroadcastReceiver::on_offer(const msg::BroadcastOffer& offer) {
  Item& item = items_.try_emplace(offer.id, context_.loop).first->second;
  item.offer = offer;
  if (offer.parent == context_.epoch.coordinator) return;
  expect_piece(item);
  item.call =
      handlers_.dial(offer.parent, offer.contact,
                     [this, &item](std::unique_ptr<Connection> connection, bool /*refused*/) {
                       connection ? ask_parent(item, std::move(connection)) : ask_coordinator(item);
                     });
}

void BroadcastReceiver::ask_parent(Item& item, std::unique_ptr<Connection> connection) {
  item.parent = std::move(connection);
  item.parent->start({.on_message =
                          [this](const Envelope& envelope) {
                            on_piece(expect<msg::BroadcastPiece>(envelope.message));
                            drain();
                          },
                      .on_lost = [this, &item](const Error&) { ask_coordinator(item); }});
  item.parent->send(0, msg::BroadcastWant{item.offer.id, 0});
}

void BroadcastReceiver::expect_piece(Item& item) {
  item.silence.after(kLongestSilenceOfParent, [this, &item] { ask_coordinator(item); });
}

void BroadcastReceiver::ask_coordinator(Item& item) const {
  item.leave_parent();
  handlers_.send(msg::BroadcastWant{item.offer.id, static_cast<std::uint32_t>(item.pieces.size())});
}

void BroadcastReceiver::on_piece(const msg::BroadcastPiece& piece) {
  const auto found = items_.find(piece.id);
  if (found == items_.end() || piece.index != found->second.pieces.size()) return;
  Item& item = found->second;
  if (piece.frame.size() < kFrameHeaderBytes) fail_unexpected_message();
  if (auto envelope = decode_envelope(std::string_view(piece.frame).substr(kFrameHeaderBytes)))
    item.messages.push_back(std::move(*envelope));
  item.pieces.push_back(make_frame(0, piece));
  for (Child& child : children_) feed(child);
  if (item.pieces.size() == item.offer.pieces) {
    item.leave_parent();
    handlers_.send(msg::BroadcastDone{piece.id});
  } else if (item.parent) {
    expect_piece(item);
  }
}

void BroadcastReceiver::accept(std::unique_ptr<Connection> connection) {
  const auto child = children_.emplace(children_.end());
  child->connection = std::move(connection);
  child->connection->start({.on_message =
                                [this, child](const Envelope& envelope) {
                                  child->next = expect<msg::BroadcastWant>(envelope.message);
                                  feed(*child);
                                },
                            .on_lost = [this, child](const Error&) { children_.erase(child); }});
}

// The child may have had its offer before we have had ours.
void BroadcastReceiver::feed(Child& child) {
  if (!child.next || !items_.contains(child.next->id)) return;
  const std::vector<Frame>& pieces = items_.at(child.next->id).pieces;
  while (child.next->first < pieces.size()) child.connection->write(pieces[child.next->first++]);
}

void BroadcastReceiver::drain() {
  try {
    while (!queue_.empty()) {
      const auto* offer = std::get_if<msg::BroadcastOffer>(&queue_.front().message);
      if (offer == nullptr) {
        const Envelope envelope = std::move(queue_.front());
        queue_.pop_front();
        handlers_.on_message(envelope);
        continue;
      }
      Item& item = items_.at(offer->id);
      if (item.pieces.size() < offer->pieces || (offer->held && !item.released)) break;
      queue_.pop_front();
      queue_.insert(queue_.begin(), std::make_move_iterator(item.messages.begin()),
                    std::make_move_iterator(item.messages.end()));
      item.messages.clear();
    }
  } catch (const Failure& failure) {
    queue_.clear();
    handlers_.on_error(failure.error());
  }
  if (queue_.empty()) std::erase_if(items_, [](const auto& item) { return item.second.released; });
}

void BroadcastReceiver::flush() {
  for (auto& [id, item] : items_) item.released = true;
  drain();
  queue_.clear();
  items_.clear();
}

}  // namespace weightcast
