#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "dataplane/stream_gate.h"
#include "member/job_runner.h"
#include "net/connection.h"
#include "net/dialer.h"
#include "store/chunk_store.h"

namespace weightcast {

struct Delivery {
  ChunkList stored;
  ChunkList damaged;
};

// One link to a upstream: a connection for wants and digests, and streams whose threads verify
// and write what arrives. It lasts until any of them breaks.
class InboundLink {
 public:
  struct Handlers {
    // The first three are called only while the InboundLink lives.
    std::function<void()> on_open;  // want() works from now on
    std::function<void(const msg::Digests&)> on_digests;
    std::function<void(const Error&)> on_broken;
    // These may come later, since chunks that were being written are still ours.
    std::function<void(const Delivery&)> on_delivery;
    std::function<void(const Error&)> on_error;  // the destination's
  };

  InboundLink(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
              const Introduction& introduction, Handlers handlers);
  InboundLink(const InboundLink&) = delete;
  InboundLink& operator=(const InboundLink&) = delete;
  ~InboundLink();

  // Does nothing before on_open.
  void want(Part part, const ChunkList& chunks, bool withdrawn = false);
  // Every kHeartbeatPeriod. It also adds streams, if those that there are keep their threads busy.
  Flow take_flow();

 private:
  void dial(std::vector<Endpoint> endpoints, void (InboundLink::*then)(Socket, const Endpoint&));
  void open_control(Socket socket, const Endpoint& endpoint);
  void add_streams(std::size_t in_all);
  void widen();
  void open_stream(Socket socket, const Endpoint& endpoint);
  void broken(const Error& error) const;

  const Context& context_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  Introduction introduction_;
  Handlers handlers_;
  std::list<Dialer> dialers_;
  Endpoint endpoint_;
  std::size_t streams_ = 0;  // open, or being opened
  std::unique_ptr<Connection> control_;
  std::shared_ptr<StreamGate> gate_ = std::make_shared<StreamGate>();
  Scope scope_;
};

}  // namespace weightcast
