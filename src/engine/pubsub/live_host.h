#pragma once

#include "dataplane/early_callers.h"
#include "engine/inbox.h"
#include "live/live_member.h"
#include "net/listener.h"
#include "weightcast/live.h"

namespace weightcast {

// What a Publisher and a Subscriber work out on the user's thread, before anything runs.
struct LiveSetup {
  // Blocks. Throws Failure.
  LiveSetup(const LiveOptions& given, const std::string& publisher, Rank rank);

  GroupOptions group;  // without the user's callbacks, as is the next
  TransferOptions transfer;
  TensorSelection selection;
  Membership membership;
  std::shared_ptr<Transports> transports;
};

// Runs the user's callbacks, on the user's thread. Throws Failure (cancelled) if that was asked
// for, and whatever the callbacks throw.
void attend_to_user(const LiveOptions& options, Inbox& inbox);
// Throws Failure (usage) for one below 0.
Clock::time_point deadline_after(std::optional<Seconds> timeout);

// Runs a LiveMember on a real host: its port, and its links to other nodes. It lives on the loop.
class LiveHost : Pinned {
 public:
  struct Handlers {
    Task on_change;  // these two are the LiveMember's
    OnError on_lost;
    // At a publisher: a node that subscribes, or someone who asks for the status.
    std::function<void(Purpose, Socket)> on_visitor;
  };

  // It listens at a port of its own choice if there is no `acceptor`. Throws Failure.
  LiveHost(EventLoop& loop, Inbox& inbox, const LiveSetup& setup,
           std::shared_ptr<Allocator> allocator, std::unique_ptr<Acceptor> acceptor,
           Handlers handlers);

  [[nodiscard]] const HostContext& context() const { return context_; }
  LiveMember& member() { return member_; }
  // The publisher has answered there.
  void subscribe(Socket socket, const Endpoint& endpoint);
  [[nodiscard]] std::unique_ptr<Connection> connect(Socket socket) const;

 private:
  [[nodiscard]] bool is_for_us(const Introduction& caller) const;
  void on_caller(const Introduction& caller, Socket socket);
  std::unique_ptr<LinkIo> open_links(TransferId id, JobRunner& jobs);

  HostContext context_;
  std::shared_ptr<Transports> transports_;
  Handlers handlers_;
  EarlyCallers early_callers_;
  LiveMember member_;
  std::optional<Listener> listener_;
};

}  // namespace weightcast
