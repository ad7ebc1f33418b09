#include "member/server.h"

#include <utility>

#include "base/fail.h"

namespace weightcast {
namespace {

constexpr std::size_t kDigestsPerMessage = 16'384;

}  // namespace

Server::Server(ChunkStore& store, std::uint64_t plan, Handlers handlers)
    : store_(store),
      plan_(plan),
      handlers_(std::move(handlers)),
      holdings_(kParts, Holdings(store.layout.chunk_count())),
      old_(store.layout.chunk_count()) {}

void Server::accept(Rank rank, std::unique_ptr<OutboundLink> link) {
  const Demand none(store_.layout.chunk_count());
  const auto receiver =
      receivers_.insert(receivers_.end(), {rank, std::move(link), {none, none, none}});
  store_.relay_cache.set_wanted(true);
  receiver->link->start(
      {.on_want = [this, receiver](const msg::Want& want) { on_want(*receiver, want); },
       .on_closed =
           [this, receiver] {
             store_.relay_cache.set_wanted(receivers_.size() > 1);
             receivers_.erase(receiver);
           },
       .on_digests_taken = handlers_.on_digests_taken,
       .on_error = handlers_.on_error});
}

void Server::on_want(Receiver& receiver, const msg::Want& want) {
  if (want.plan != plan_) fail_protocol("a peer follows another coordinator's plan");
  // A receiver uses one link to us at a time, so an older one is dead even if we cannot tell yet.
  if (!std::exchange(receiver.is_in_use, true)) {
    std::erase_if(receivers_, [&](const Receiver& other) {
      return other.rank == receiver.rank && other.is_in_use && &other != &receiver;
    });
  }
  receiver.newest_first = want.newest_first;
  const auto part = static_cast<std::size_t>(want.part);
  ChunkList chunks = from_runs(want.chunks, store_.layout.chunk_count());
  if (want.withdrawn) {
    receiver.demands.at(part).withdraw(chunks);
    return;
  }
  give(receiver, want.part, receiver.demands.at(part).ask(chunks, holdings_.at(part)));
  if (want.part != Part::digest) return;
  std::erase_if(chunks, [&](ChunkId chunk) { return holdings_.at(part).contains(chunk); });
  handlers_.on_digests_wanted(chunks);
}

void Server::offer(Part part, const ChunkList& chunks) {
  const ChunkList fresh = offer_only(part, chunks);
  if (part != Part::bytes) return;
  offer_only(Part::delta, chunks);
  store_.relay_cache.release(fresh);
}

// Returns those that are new.
ChunkList Server::offer_only(Part part, const ChunkList& chunks) {
  const auto index = static_cast<std::size_t>(part);
  ChunkList fresh = holdings_.at(index).add(chunks);
  for (Receiver& receiver : receivers_)
    give(receiver, part, receiver.demands.at(index).offer(fresh));
  return fresh;
}

void Server::note_old(const ChunkList& chunks) {
  for (const ChunkId chunk : chunks) old_.insert(chunk);
}

void Server::give(const Receiver& receiver, Part part, const ChunkList& chunks) const {
  OutboundLink& link = *receiver.link;
  if (part != Part::digest) {
    store_.relay_cache.claim(chunks);
    Shipment shipment{part, chunks};
    const Holdings& holdings = holdings_.at(static_cast<std::size_t>(part));
    for (const ChunkId chunk : receiver.newest_first ? chunks : ChunkList())
      shipment.priorities.push_back(
          old_.contains(chunk) || store_.owns(chunk) ? 0 : holdings.arrival(chunk));
    link.send_chunks(shipment);
    return;
  }
  for (const ChunkList& page : in_pages(chunks, kDigestsPerMessage)) {
    msg::Digests answer{.chunks = to_runs(page)};
    for (const ChunkId chunk : page)
      answer.digests.push_back(store_.digests.find(chunk).value_or(Digest{}));
    link.send_digests(answer);
  }
}

std::vector<Flow> Server::take_flows() {
  std::vector<Flow> flows;
  for (const Receiver& receiver : receivers_) {
    if (receiver.is_in_use) flows.emplace_back(receiver.link->take_flow()).peer = receiver.rank;
  }
  return flows;
}

}  // namespace weightcast
