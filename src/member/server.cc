#include "member/server.h"

#include <utility>

namespace weightcast {
namespace {

constexpr std::size_t kDigestsPerMessage = 16'384;

}  // namespace

Server::Server(ChunkStore& store, Handlers handlers)
    : store_(store),
      handlers_(std::move(handlers)),
      holdings_(kParts, Holdings(store.layout.chunk_count())) {}

void Server::accept(Rank rank, std::unique_ptr<OutboundLink> link) {
  const Demand none(store_.layout.chunk_count());
  Receiver& receiver =
      receivers_.insert_or_assign(rank, Receiver{std::move(link), {none, none, none}})
          .first->second;
  store_.relay_cache.set_wanted(true);
  receiver.link->start(
      {.on_want = [this, &receiver](const msg::Want& want) { on_want(receiver, want); },
       .on_closed =
           [this, rank] {
             store_.relay_cache.set_wanted(receivers_.size() > 1);
             receivers_.erase(Rank{rank});
           },
       .on_digests_taken = handlers_.on_digests_taken,
       .on_error = handlers_.on_error});
}

void Server::on_want(Receiver& receiver, const msg::Want& want) {
  const auto part = static_cast<std::size_t>(want.part);
  ChunkList chunks = from_runs(want.chunks, store_.layout.chunk_count());
  if (want.withdrawn) {
    receiver.demands.at(part).withdraw(chunks);
    return;
  }
  give(*receiver.link, want.part, receiver.demands.at(part).ask(chunks, holdings_.at(part)));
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
  for (auto& [rank, receiver] : receivers_)
    give(*receiver.link, part, receiver.demands.at(index).offer(fresh));
  return fresh;
}

void Server::give(OutboundLink& link, Part part, const ChunkList& chunks) const {
  if (part != Part::digest) {
    store_.relay_cache.claim(chunks);
    link.send_chunks(part, chunks);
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
  for (const auto& [rank, receiver] : receivers_)
    flows.emplace_back(receiver.link->take_flow()).peer = rank;
  return flows;
}

}  // namespace weightcast
