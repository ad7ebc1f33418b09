#pragma once

#include "cache/peer_list.h"
#include "dataplane/early_callers.h"
#include "origin/origin.h"
#include "swarm/swarm_node.h"
#include "weightcast/agent.h"

namespace weightcast {

// Runs a SwarmNode on a real host, at the agent's port. It lives on the loop.
class SwarmHost : Pinned {
 public:
  struct Setup {
    Endpoint listens_at;
    Credentials credentials;
    std::shared_ptr<Transports> transports;
    std::shared_ptr<ObjectStore> objects;
    Log log;
    Log log_sparingly;  // for what may be said again and again
  };
  struct Order {
    std::shared_ptr<CachedObject> object;  // which the ObjectStore wants fetched
    std::shared_ptr<CachedObject> base;    // may be null
    std::shared_ptr<Origin> origin;
    ListedFile file;
    std::shared_ptr<void> counted;  // for as long as it is being fetched
  };

  // Throws Failure (usage).
  SwarmHost(EventLoop& loop, const AgentOptions& options, Setup setup);

  [[nodiscard]] bool is_for_us(const Introduction& caller) const;
  void accept(const Introduction& caller, Socket socket);
  // Its object is whole or has failed in the end.
  void fetch(const Order& order);

  SwarmNode& node() { return node_; }

 private:
  [[nodiscard]] SwarmMember::Handlers member_handlers();
  [[nodiscard]] SwarmNode::Network network();
  std::shared_ptr<void> dial(const Contact& contact, const SwarmNode::Connected& done);
  [[nodiscard]] std::unique_ptr<Connection> connect(Socket socket) const;
  void on_failed(const Order& order, Error error) const;

  Setup setup_;
  HostContext context_;
  PeerList peers_;
  EarlyCallers early_callers_;
  std::shared_ptr<void> downloads_ = std::make_shared<int>();  // each download holds a copy
  SwarmNode node_;
};

}  // namespace weightcast
