// What a member's state machines need of the outside during one transfer, apart from its Store.
// engine/host_transfer.h does it with sockets and threads, and the simulator with fakes. The rule
// in base/scheduler.h holds.
#pragma once

#include "control/context.h"
#include "plan/send_queue.h"
#include "store/chunk_store.h"

namespace weightcast {

// One link from an upstream member. It lasts until any part of it breaks.
class InboundLink : public Interface {
 public:
  struct Handlers {
    Task on_open;  // want() works from now on
    std::function<void(const msg::Digests&)> on_digests;
    OnError on_broken;
    // These two may outlast the link, since chunks that were being written are still ours.
    std::function<void(const Delivery&)> on_delivery;
    OnError on_error;  // the destination's
  };

  // Whether the upstream's host has answered the call, though the link may not be open yet.
  [[nodiscard]] virtual bool is_answered() const = 0;
  // Does nothing before on_open.
  virtual void want(const msg::Want& want) = 0;
  // Every kHeartbeatPeriod. The peer is left for the caller to fill in.
  virtual Flow take_flow() = 0;
};

// The other end of such a link.
class OutboundLink : public Interface {
 public:
  struct Handlers {
    std::function<void(const msg::Want&)> on_want;
    Task on_closed;  // whether the receiver is done, dead or mistaken is not for us to judge
    // These two may outlast the link.
    Task on_digests_taken;  // sending has hashed own chunks
    OnError on_error;       // a held chunk cannot be read
  };

  virtual void start(Handlers handlers) = 0;
  virtual void send_digests(const msg::Digests& digests) = 0;
  // In the order of a SendQueue.
  virtual void send_chunks(const Shipment& shipment) = 0;
  virtual Flow take_flow() = 0;
};

// Makes the links of one member in one transfer.
class LinkIo : public Interface {
 public:
  // Receivers that have called earlier have waited for this.
  using OnLink = std::function<void(Rank, std::unique_ptr<OutboundLink>)>;
  virtual void serve(std::shared_ptr<ChunkStore> store, OnLink on_link) = 0;
  // After that. What arrives goes to the same store.
  virtual std::unique_ptr<InboundLink> connect(Rank upstream, InboundLink::Handlers handlers) = 0;
  // The same, but it opens when the upstream calls, having been given `call`.
  virtual std::unique_ptr<InboundLink> await_call(const msg::CallBack& call,
                                                  InboundLink::Handlers handlers) = 0;
  // At that upstream. The link goes to serve()'s handler, if the receiver answers.
  virtual void call_back(const msg::CallBack& call) = 0;
  virtual void stop_serving() = 0;
};

// A way for chunks to reach a member other than by its links: a pull's origins, or NCCL. It hands
// them to the ChunkScheduler.
class ChunkFeed : public Interface {
 public:
  using Work = std::function<void(IoWatchdog&)>;  // for a worker. It may be empty

  // From the coordinator. Throws Failure (protocol) if it comes out of turn.
  virtual void on_message(const Message& message) = 0;
  virtual void describe(MemberStatus& status) const = 0;
  virtual void stop() = 0;
  // Another coordinator has taken over, and knows nothing of what this has said.
  virtual void on_resumed() = 0;

  // Once the sink is open. It may record digests.
  virtual Work after_opening() { return {}; }
  // With the chunks that are expected to be on this member already.
  virtual void on_classified(const ChunkList& /*expected*/) {}
  virtual void on_held(const ChunkList& /*chunks*/) {}
  // Diverted chunks that were not on this member after all.
  virtual void on_lacking(const ChunkList& /*chunks*/) {}
  virtual void on_assembled() {}
  virtual Work after_publishing() { return {}; }
  // `keep` if another run could make use of what has been staged.
  virtual Work before_closing(bool /*keep*/) { return {}; }
};

class ChunkScheduler;

class TransferIo : public Interface {
 public:
  [[nodiscard]] virtual std::shared_ptr<Store> store() const = 0;
  virtual LinkIo& links() = 0;
  // Adds a pull's sources and cuts to `begin`, and sees to it that the transports that the user has
  // named can start. `then` is told whether NCCL might have been faster.
  virtual void prepare(msg::Begin begin, std::function<void(msg::Begin, bool has_nccl)> then) = 0;

  // In a pull: answers the coordinator with a catalog or a Refusal, unless it is stopped first.
  virtual void list_origins() = 0;
  virtual void stop_listing() = 0;
  // Null if this Start calls for none. `base` is the Preamble's. `catalog` is set in a pull, and
  // has no manifest.
  virtual std::unique_ptr<ChunkFeed> open_feed(const msg::Start& start,
                                               const std::optional<BaseSample>& base,
                                               const std::string& destination,
                                               std::shared_ptr<const Catalog> catalog,
                                               ChunkScheduler& chunks) = 0;

  // What the transports have carried, and what has been served apart from the store.
  virtual void add_to(msg::Counters& counters) const = 0;
  // Why a slower transport is used, if that is news.
  virtual std::optional<msg::Fallback> take_fallback() = 0;
  virtual void describe(MemberStatus& status) const = 0;
};

}  // namespace weightcast
