#include "plan/needs.h"

#include <algorithm>

namespace weightcast {

Needs::Needs(const Layout& layout) : layout_(layout) {
  needed_.fill(IndexSet(layout.chunk_count()));
  for (ChunkId chunk = 0; chunk < layout.chunk_count(); ++chunk) {
    lanes_[layout.lane(chunk)].chunks.push_back(chunk);
  }
}

void Needs::set_routes(const std::vector<Route>& routes) {
  std::optional<Rank> rest;
  std::map<Lane, Rank> named;
  for (const Route& route : routes) {
    if (route.lanes.empty()) rest = route.upstream;
    for (const Lane lane : route.lanes) named[lane] = route.upstream;
  }
  needed_from_.clear();
  for (auto& [lane, state] : lanes_) {
    const auto found = named.find(lane);
    state.upstream = found == named.end() ? rest : found->second;
    if (state.upstream) needed_from_[*state.upstream] += state.needed;
  }
}

std::map<Rank, ChunkList> Needs::add(Part part, const ChunkList& chunks) {
  std::map<Rank, ChunkList> added;
  for (const ChunkId chunk : chunks) {
    if (!needed_.at(static_cast<std::size_t>(part)).insert(chunk)) continue;
    LaneState& lane = lanes_.at(layout_.lane(chunk));
    ++lane.needed;
    if (!lane.upstream) continue;
    ++needed_from_[*lane.upstream];
    added[*lane.upstream].push_back(chunk);
  }
  return added;
}

void Needs::remove(Part part, const ChunkList& chunks) {
  for (const ChunkId chunk : chunks) {
    if (!needed_.at(static_cast<std::size_t>(part)).erase(chunk)) continue;
    LaneState& lane = lanes_.at(layout_.lane(chunk));
    --lane.needed;
    if (lane.upstream) --needed_from_[*lane.upstream];
  }
}

bool Needs::any_from(Rank upstream) const {
  const auto found = needed_from_.find(upstream);
  return found != needed_from_.end() && found->second > 0;
}

ChunkList Needs::all_from(Rank upstream, Part part) const {
  const IndexSet& needed = needed_.at(static_cast<std::size_t>(part));
  ChunkList chunks;
  for (const auto& [lane, state] : lanes_) {
    if (state.upstream != upstream) continue;
    std::ranges::copy_if(state.chunks, std::back_inserter(chunks),
                         [&](ChunkId chunk) { return needed.contains(chunk); });
  }
  std::ranges::sort(chunks);
  return chunks;
}

}  // namespace weightcast
