#include "engine/monitor.h"

#include <unistd.h>

#include "base/digest.h"
#include "health/status_report.h"

namespace weightcast {

Monitor::Monitor(const HostContext& context, std::function<MemberStatus()> describe)
    : context_(context),
      describe_(std::move(describe)),
      server_(context.event_loop, [this](const StatusServer::Request& request, const auto& done) {
        survey(request.limit, [request, done](const GroupStatus& status) {
          done(request.json ? status_json(status) : status_text(status, request.verbose));
        });
      }) {
  // On a node with several members, the first takes the port.
  if (const Endpoint& address = context.membership.status_address; !server_.listen_at(address)) {
    context.debug("the status server cannot listen at {}", address.text());
  }
  // Each member speaks for itself until it knows its group.
  server_.listen_locally(
      chain({static_cast<std::uint64_t>(::getpid())}, {context.self.contact.port}).low);
}

void Monitor::join_ring() {
  server_.listen_locally(context_.group);
  ring_ = std::make_unique<RingLinks>(
      context_.event_loop, context_.roster,
      RingLinks::Setup{.credentials = context_.membership.credentials,
                       .self = context_.rank,
                       .group = context_.group,
                       .peer_timeout = context_.options.peer_timeout,
                       .describe = describe_,
                       .on_news = [this](const Ring::News& news) { on_news(news); }});
  for (Rank rank = 0; rank < context_.roster.size(); ++rank) {
    if (context_.roster[rank].pid == 0) ring_->declare(rank, Health::dead);  // it never joined
  }
}

void Monitor::accept(const Introduction& caller, Socket socket) {
  if (caller.purpose == Purpose::status) {
    server_.serve(std::move(socket));
  } else if (ring_) {
    ring_->accept(caller.from, std::move(socket));
  }
}

void Monitor::on_presence(const Peer& peer, Rank rank, Health health) {
  if (ring_) {
    ring_->declare(rank, health);
  } else if (health == Health::alive) {
    server_.announce(peer, rank, "joined");
  }
}

void Monitor::on_news(const Ring::News& news) {
  std::string_view event = news.was == Health::dead ? "joined" : "recovered";
  if (news.is != Health::alive) event = news.is == Health::dead ? "dead" : "silent";
  server_.announce(context_.roster[news.rank], news.rank, event);
}

void Monitor::survey(Seconds limit, const std::function<void(const GroupStatus&)>& done) {
  if (ring_) {
    ring_->survey(limit, done);
    return;
  }
  const Rank self = context_.rank;
  GroupStatus alone{
      .asked = self, .roster = Roster(context_.size), .answers = {{self, describe_()}}};
  alone.roster[self] = {.host = context_.self.host, .pid = static_cast<std::uint32_t>(::getpid())};
  done(alone);
}

}  // namespace weightcast
