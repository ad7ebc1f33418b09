#include "dataplane/socket_links.h"

#include "base/system.h"

namespace weightcast {

std::unique_ptr<InboundLink> SocketLinks::connect(Rank upstream, InboundLink::Handlers handlers) {
  return std::make_unique<SocketInboundLink>(
      links_, introduce(Purpose::link, upstream, random_number()), std::move(handlers));
}

std::unique_ptr<InboundLink> SocketLinks::await_call(const msg::CallBack& call,
                                                     InboundLink::Handlers handlers) {
  return std::make_unique<SocketInboundLink>(links_, introduce(Purpose::link, call.peer, call.link),
                                             std::move(handlers), &awaited_);
}

void SocketLinks::call_back(const msg::CallBack& call) {
  if (call.peer >= context_.roster.size()) fail_unexpected_message();
  // From here on it is as if the receiver had called.
  const Introduction caller{Purpose::link,  call.peer, context_.rank,
                            context_.group, id_,       call.link};
  std::list<Dialer>& dialers = call_backs_[call.peer];
  dialers.clear();
  dial_peer(dialers, context_, introduce(Purpose::reversed_link, call.peer, call.link),
            {[this, caller](Socket socket, const Endpoint&) { accept(caller, std::move(socket)); },
             [](const Error&) {}});
}

void SocketLinks::serve(std::shared_ptr<ChunkStore> store, OnLink on_link) {
  links_.store = std::move(store);
  on_link_ = std::move(on_link);
  for (auto& [caller, socket] : std::exchange(early_callers_, {}))
    accept(caller, std::move(socket));
}

void SocketLinks::stop_serving() { early_callers_.clear(); }

void SocketLinks::accept(const Introduction& caller, Socket socket) {
  if (links_.jobs.stopped()) return;
  const auto link = outbound_.find({caller.from, caller.link});
  if (caller.purpose == Purpose::reversed_link || caller.purpose == Purpose::reversed_bulk) {
    if (const auto awaited = awaited_.find({caller.from, caller.link}); awaited != awaited_.end())
      awaited->second->accept(caller.purpose, std::move(socket));
  } else if (!on_link_) {
    early_callers_.emplace_back(caller, std::move(socket));
  } else if (caller.purpose == Purpose::bulk) {
    if (link != outbound_.end()) link->second->add_stream(std::move(socket));
  } else if (link == outbound_.end()) {
    on_link_(caller.from,
             std::make_unique<SocketOutboundLink>(links_, outbound_, caller, std::move(socket)));
  }
}

}  // namespace weightcast
