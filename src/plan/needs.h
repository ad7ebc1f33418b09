// The receiver's side of "say what you want once".
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "core/batch.h"
#include "core/index_set.h"
#include "core/layout.h"
#include "plan/planner.h"

namespace weightcast {

// What a member still has to get, and which upstream it should ask.
class Needs {
 public:
  // `layout` must outlive this.
  explicit Needs(const Layout& layout);

  void set_routes(const std::vector<Route>& routes);

  // Returns those that are new and have a route, by upstream.
  std::map<Rank, ChunkList> add(Part part, const ChunkList& chunks);
  void remove(Part part, const ChunkList& chunks);

  [[nodiscard]] bool has(Part part, ChunkId chunk) const {
    return needed_.at(static_cast<std::size_t>(part)).contains(chunk);
  }
  [[nodiscard]] bool any_from(Rank upstream) const;
  // Everything to ask of an upstream when a link to it opens.
  [[nodiscard]] ChunkList all_from(Rank upstream, Part part) const;

 private:
  struct LaneState {
    ChunkList chunks;
    std::optional<Rank> upstream;
    std::size_t needed = 0;
  };

  const Layout& layout_;
  std::array<IndexSet, kParts> needed_;  // by Part
  std::map<Lane, LaneState> lanes_;
  std::map<Rank, std::size_t> needed_from_;
};

}  // namespace weightcast
