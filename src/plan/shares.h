#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "core/layout.h"

namespace weightcast {

// Sees to it that each chunk of a pull enters the ring once, by giving it one assignee, a relay
// that holds it or is to fetch it. Members ask for more as their streams fall idle, so each fetches
// as much as its speed allows. Events go in, and orders come out.
class Shares {
 public:
  // With `indivisible`, one member gets all that is left.
  Shares(ChunkId chunks, bool indivisible);

  struct Order {
    Rank rank = 0;
    ChunkList chunks;
    std::uint32_t left = 0;  // about as many more will come to each member that fetches
    bool release = false;    // instead: it keeps nothing any more
  };

  // The members that pass chunks on, in the order of the ring. What one kept when it ceased to be
  // among them goes to the next, which has most of that already.
  void set_relays(const std::vector<Rank>& relays);
  // While any of these fetches, no other is given a share.
  void prefer(std::set<Rank> ranks) { preferred_ = std::move(ranks); }
  // The chunks that a member expects to have without being given a share, and whether it takes
  // shares. Nothing is shared out until every relay has said so.
  void on_inventory(Rank rank, Runs inventory, bool fetches);
  // False if no order can come of it for now.
  bool on_ask(Rank rank, std::uint32_t count);
  void on_given_back(Rank rank, const ChunkList& chunks);
  void on_unable(Rank rank);
  // Its process is gone.
  void forget(Rank rank);

  std::vector<Order> take_orders();

  // A chunk that no relay has or can fetch.
  [[nodiscard]] std::optional<ChunkId> stranded() const;
  // Whether a member that is no relay might have it, or fetch it.
  [[nodiscard]] bool could_help(Rank rank, ChunkId chunk) const;

 private:
  struct Member {
    Runs inventory;
    bool fetches = false;
    bool enlisted = false;  // it is one of the few that go to the origin
    std::uint32_t asked = 0;
  };

  [[nodiscard]] bool all_relays_are_ready() const;
  void free(ChunkId chunk);
  void claim_inventories();
  void answer_asks();

  static constexpr Rank kNobody = UINT32_MAX;

  bool indivisible_;
  std::vector<Rank> assignees_;  // by chunk
  std::size_t unassigned_;
  ChunkId first_unassigned_ = 0;  // or earlier
  std::vector<Rank> relays_;
  std::set<Rank> preferred_;
  std::map<Rank, Member> members_;
  mutable std::size_t ready_relays_ = 0;  // so many of the first are known to have a inventory
  std::size_t enlisted_ = 0;              // as last counted
  bool inventories_unclaimed_ = false;
  std::vector<Order> orders_;
};

// More would add to the origin's load and not to the speed, since each member needs every byte.
inline constexpr std::size_t kMostFetchers = 32;

}  // namespace weightcast
