#include "engine/pubsub/live_host.h"

#include "base/system.h"
#include "core/parallelism.h"
#include "engine/host_setup.h"

namespace weightcast {

LiveSetup::LiveSetup(const LiveOptions& given, const std::string& publisher, Rank rank)
    : group(given.group),
      transfer(only_speed_options(given.transfer)),
      selection(given.transfer.include),
      membership(live_membership(group, publisher, rank)),
      transports(Transports::of(transfer, group.peer_timeout)) {
  group.on_log = nullptr;
  group.on_wait = nullptr;
  if (transfer.transport == Transport::nccl) {
    fail(ErrorCode::usage, "NCCL cannot carry live weights, since its groups cannot change",
         "give --transport auto, which takes RDMA where that works");
  }
  if (group.tls) require_encryptable(transfer.transport);
  local_addresses(group.interfaces);  // so that a wrong one is refused here
  transports->probe();
}

void attend_to_user(const LiveOptions& options, Inbox& inbox) {
  while (const auto event = inbox.take({})) {
    if (const auto* error = std::get_if<Error>(&*event)) throw Failure(*error);
    const auto& [level, text] = std::get<Inbox::Log>(*event);
    if (options.group.on_log) options.group.on_log(level, text);
  }
  if (options.group.on_wait) options.group.on_wait();
  if (options.transfer.cancellation.request() != Cancellation::Request::none)
    fail(ErrorCode::cancelled, "interrupted", "");
}

Clock::time_point deadline_after(std::optional<Seconds> timeout) {
  constexpr Seconds kForEver = std::chrono::years(100);
  if (timeout && !(timeout->count() >= 0))
    fail(ErrorCode::usage, "the timeout is below 0", "give it in seconds, or leave it out");
  return Clock::now() + to_duration(std::min(timeout.value_or(kForEver), kForEver));
}

LiveHost::LiveHost(EventLoop& loop, Inbox& inbox, const LiveSetup& setup,
                   std::shared_ptr<Allocator> allocator, std::unique_ptr<Acceptor> acceptor,
                   Handlers handlers)
    : context_{context_for(loop, inbox, setup.membership, setup.group), loop, setup.membership},
      transports_(setup.transports),
      handlers_(std::move(handlers)),
      early_callers_(loop),
      member_(
          context_, {setup.transfer, setup.selection, std::move(allocator)},
          {std::bind_front(&LiveHost::open_links, this), handlers_.on_change, handlers_.on_lost}) {
  find_addresses(context_);
  listener_.emplace(
      loop, acceptor ? std::move(acceptor) : open_port(context_), context_.membership.credentials,
      Listener::Handlers{
          std::bind_front(&LiveHost::is_for_us, this), std::bind_front(&LiveHost::on_caller, this),
          [this](const Error& error) { context_.advise(error.remedy, error.message()); }});
  context_.self.contact.port = listener_->port();
}

void LiveHost::subscribe(Socket socket, const Endpoint& endpoint) {
  context_.way_to_coordinator = endpoint;
  context_.self.round_trip = path_stats(socket.fd()).round_trip;
  mark_management(context_.self.contact, socket.local_ip());
  member_.subscribe(connect(std::move(socket)));
}

std::unique_ptr<Connection> LiveHost::connect(Socket socket) const {
  return make_connection(context_.event_loop, std::move(socket), context_.options.peer_timeout);
}

bool LiveHost::is_for_us(const Introduction& caller) const {
  if (is_of_a_link(caller.purpose))
    return caller.to == context_.rank && caller.group == context_.group;
  return handlers_.on_visitor &&
         (caller.purpose == Purpose::subscribe || caller.purpose == Purpose::status);
}

void LiveHost::on_caller(const Introduction& caller, Socket socket) {
  if (caller.purpose == Purpose::subscribe || caller.purpose == Purpose::status) {
    handlers_.on_visitor(caller.purpose, std::move(socket));
  } else if (LinkIo* const links = member_.links(caller.transfer)) {
    dynamic_cast<SocketLinks&>(*links).accept(caller, std::move(socket));
  } else {
    early_callers_.keep(caller, std::move(socket));
  }
}

std::unique_ptr<LinkIo> LiveHost::open_links(TransferId id, JobRunner& jobs) {
  auto links = std::make_unique<SocketLinks>(context_, id, jobs, transports_);
  early_callers_.hand_over(*links, [&](const Introduction& caller) {
    return caller.transfer == id && is_for_us(caller);
  });
  return links;
}

}  // namespace weightcast
