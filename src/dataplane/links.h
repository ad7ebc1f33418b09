// Links between members over sockets. Each has one connection for wants and digests, and streams
// whose threads move the chunks. A slow receiver takes a thread and its buffers, and reads from the
// page cache.
#pragma once

#include "dataplane/host_context.h"
#include "dataplane/stream_gate.h"
#include "member/job_runner.h"
#include "member/transfer_io.h"
#include "net/dialer.h"
#include "net/socket_connection.h"
#include "transport/transports.h"

namespace weightcast {

// What the links of one transfer share.
struct LinkContext {
  const HostContext& host;
  JobRunner& jobs;
  std::shared_ptr<ChunkStore> store;
  std::shared_ptr<Transports> transports;
};

// Adds a call to `introduction.to`, at all its addresses unless `endpoints` are given.
void dial_peer(std::list<Dialer>& dialers, const HostContext& host,
               const Introduction& introduction, Dialer::Handlers handlers,
               std::vector<Endpoint> endpoints = {});

// Its streams' threads verify and write what arrives.
class SocketInboundLink final : public InboundLink {
 public:
  // Where an upstream's calls find the reversed link that waits for them. Each keeps its own entry.
  using Directory = std::map<std::pair<Rank, std::uint64_t>, SocketInboundLink*>;

  // With a `directory` it is reversed, and opens no connection itself.
  SocketInboundLink(LinkContext context, const Introduction& introduction, Handlers handlers,
                    Directory* directory = nullptr);
  ~SocketInboundLink() override;

  void accept(Purpose purpose, Socket socket);
  [[nodiscard]] bool is_answered() const override {
    return !dialers_.empty() && dialers_.front().is_answered();
  }
  void want(const msg::Want& want) override;
  // It also adds streams if those that there are keep their threads busy, and tells the upstream
  // how busy they are.
  Flow take_flow() override;

 private:
  void dial(std::vector<Endpoint> endpoints,
            void (SocketInboundLink::*then)(Socket, const Endpoint&));
  void open_control(Socket socket, const Endpoint& endpoint);
  void add_streams(std::size_t in_all);
  void add_more_streams(bool long_path);
  void open_stream(Socket socket, const Endpoint& endpoint);
  void broken(const Error& error) const;

  LinkContext context_;
  const HostContext& host_ = context_.host;
  Introduction introduction_;
  Handlers handlers_;
  Directory* directory_;
  std::list<Dialer> dialers_;
  Endpoint endpoint_;
  std::size_t streams_ = 0;              // open, or being opened
  Headroom headroom_ = Headroom::ample;  // as the upstream knows it
  std::unique_ptr<Connection> control_;
  std::shared_ptr<StreamGate> gate_ = std::make_shared<StreamGate>();
  Scope scope_;
};

// Its streams' threads read and send.
class SocketOutboundLink final : public OutboundLink {
 public:
  // Where a receiver's streams find their link. Each link keeps its own entry.
  using Directory = std::map<std::pair<Rank, std::uint64_t>, SocketOutboundLink*>;

  SocketOutboundLink(LinkContext context, Directory& directory, const Introduction& caller,
                     Socket socket);
  ~SocketOutboundLink() override;

  void start(Handlers handlers) override;
  void add_stream(Socket socket);
  void send_digests(const msg::Digests& digests) override { control_->send(0, digests); }
  void send_chunks(const Shipment& shipment) override { gate_->push(shipment); }
  Flow take_flow() override;

 private:
  void open_stream();

  LinkContext context_;
  Introduction caller_;
  WindowWatch windows_;
  std::list<Dialer> dialers_;  // of a reversed link's streams
  Directory& directory_;
  Directory::iterator entry_;
  Handlers handlers_;
  std::unique_ptr<Connection> control_;
  std::shared_ptr<StreamGate> gate_ = std::make_shared<StreamGate>();
  Scope scope_;
};

}  // namespace weightcast
