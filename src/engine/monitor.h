#pragma once

#include <functional>
#include <memory>

#include "dataplane/host_context.h"
#include "health/ring_links.h"
#include "health/status_server.h"

namespace weightcast {

// A member's place in the health ring, and its status server. Until the group has formed there is
// no ring, and a report tells of this member alone.
class Monitor {
 public:
  Monitor(const HostContext& context, std::function<MemberStatus()> describe);

  void join_ring();
  // Or the member would go on denying that it has gone.
  void leave_ring() { ring_.reset(); }
  void accept(const Introduction& caller, Socket socket);
  // Rank 0 has seen this member join, or has lost it.
  void on_presence(const Peer& peer, Rank rank, Health health);

 private:
  void survey(Seconds limit, const std::function<void(const GroupStatus&)>& done);
  void on_news(const Ring::News& news);

  const HostContext& context_;
  std::function<MemberStatus()> describe_;
  StatusServer server_;
  std::unique_ptr<RingLinks> ring_;
};

}  // namespace weightcast
