#pragma once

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

  Server(ChunkStore& store, Handlers handlers);

  // A receiver has one link to us at a time, so an older one is dead even if we cannot tell yet.
  void accept(Rank rank, std::unique_ptr<OutboundLink> link);
  // This member can now give that part of these chunks. Who has the bytes can answer for a delta
  // too.
  void offer(Part part, const ChunkList& chunks);
  std::vector<Flow> take_flows();
  void stop() { receivers_.clear(); }

 private:
  struct Receiver {
    std::unique_ptr<OutboundLink> link;
    std::array<Demand, kParts> demands;  // by Part
  };

  ChunkList offer_only(Part part, const ChunkList& chunks);
  void on_want(Receiver& receiver, const msg::Want& want);
  void give(OutboundLink& link, Part part, const ChunkList& chunks) const;

  ChunkStore& store_;
  Handlers handlers_;
  std::vector<Holdings> holdings_;  // by Part
  std::map<Rank, Receiver> receivers_;
};

}  // namespace weightcast
