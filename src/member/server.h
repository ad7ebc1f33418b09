#pragma once

#include <list>

#include "member/transfer_io.h"
#include "plan/supply.h"

namespace weightcast {

// The sending side of a member. It gives any receiver whatever that one wants, as soon as it is
// held here.
class Server {
 public:
  struct Handlers {
    std::function<void(const ChunkList&)> on_digests_wanted;  // that are not known yet
    Task on_digests_taken;                                    // sending has hashed own chunks
    OnError on_error;                                         // a held chunk cannot be read
  };

  // `plan` is the Preamble's.
  Server(ChunkStore& store, std::uint64_t plan, Handlers handlers);

  void accept(Rank rank, std::unique_ptr<OutboundLink> link);
  // This member can now give that part of these chunks. Who has the bytes can answer for a delta
  // too.
  void offer(Part part, const ChunkList& chunks);
  // Before they are offered: these were on its disk, so they are no news to the group.
  void note_old(const ChunkList& chunks);
  std::vector<Flow> take_flows();
  void stop() { receivers_.clear(); }

 private:
  struct Receiver {
    Rank rank = 0;
    std::unique_ptr<OutboundLink> link;
    std::array<Demand, kParts> demands;  // by Part
    bool is_in_use = false;
    bool newest_first = false;
  };

  ChunkList offer_only(Part part, const ChunkList& chunks);
  void on_want(Receiver& receiver, const msg::Want& want);
  void give(const Receiver& receiver, Part part, const ChunkList& chunks) const;

  ChunkStore& store_;
  std::uint64_t plan_;
  Handlers handlers_;
  std::vector<Holdings> holdings_;  // by Part
  IndexSet old_;
  std::list<Receiver> receivers_;
};

}  // namespace weightcast
