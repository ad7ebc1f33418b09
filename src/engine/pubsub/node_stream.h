#pragma once

#include "engine/pubsub/leased_version.h"
#include "engine/pubsub/live_host.h"
#include "net/name_dialer.h"

namespace weightcast {

// One node's subscription to a publisher. It runs in whichever of the node's subscribers has taken
// their common local name. All of them, that one too, attach there, hear of each new version, and
// ask for it at the lease socket. It lives on the loop.
class NodeStream : Pinned {
 public:
  // `acceptor` listens at that name. If this subscriber has a version from an earlier stream, the
  // next one comes as a delta against it. Throws Failure.
  NodeStream(EventLoop& loop, Inbox& inbox, const LiveSetup& setup, HostPort publisher,
             std::unique_ptr<Acceptor> acceptor, const std::shared_ptr<const LeasedVersion>& own);

  // The newest version would end with this stream, and its publisher may be gone. So this calls
  // `then` only once every worker has it, or has had time to.
  void hand_over(Task then);

 private:
  struct Worker {
    std::unique_ptr<Connection> connection;
    std::optional<msg::Attach> state;
  };

  void inherit(const std::shared_ptr<const LeasedVersion>& own, const TensorSelection& selection);
  void call_publisher();
  void on_absent(const Error& error);
  void attach(Socket socket);
  void report_workers();
  void send_news();
  void end_if_handed_over();

  EventLoop& loop_;
  HostPort publisher_;
  Seconds peer_timeout_;
  std::shared_ptr<SharedAllocator> allocator_ = std::make_shared<SharedAllocator>();
  std::shared_ptr<Lessor> lessor_;
  msg::StreamNews news_;
  std::optional<Error> refusal_;  // by the publisher
  Clock::time_point absent_since_ = loop_.now();
  LiveHost host_;
  std::unique_ptr<NameDialer> dialer_;
  Timer redial_;
  std::list<Worker> workers_;
  Task on_handed_over_;
  Timer hand_over_deadline_{loop_};
  std::unique_ptr<Acceptor> lease_acceptor_;
  std::unique_ptr<Acceptor> acceptor_;
  Scope scope_;
};

}  // namespace weightcast
