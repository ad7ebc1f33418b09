#include "engine/member_host.h"

#include "base/system.h"
#include "engine/host_setup.h"
#include "engine/host_transfer.h"
#include "transport/tcp/congestion.h"

namespace weightcast {

MemberHost::MemberHost(EventLoop& loop, Inbox& inbox, const Membership& membership,
                       GroupOptions options)
    : inbox_(inbox),
      context_{context_for(loop, inbox, membership, std::move(options)), loop, membership} {}

void MemberHost::start() {
  listen();
  monitor_ = std::make_unique<Monitor>(context_, [this] { return member_.describe(); });
  inbox_.put(Inbox::Listening{context_.self.contact});
  member_.start();
  reminder_ = std::make_unique<Reminder>(
      context_,
      [this] {
        return member_.coordinator() != nullptr ? &member_.coordinator()->membership() : nullptr;
      },
      [this] { return joiner_ ? joiner_->trouble().message() : ""; });
}

void MemberHost::listen() {
  Contact& contact = context_.self.contact;
  find_addresses(context_);
  const auto on_refusal = [this](const Error& error) {
    if (member_.coordinator() != nullptr && context_.roster.empty())
      member_.coordinator()->membership().note_refusal(error);
    context_.debug("{}", error.message());
  };
  listener_ = std::make_unique<Listener>(
      context_.event_loop, open_port(context_), context_.membership.credentials,
      Listener::Handlers{std::bind_front(&MemberHost::is_for_us, this),
                         std::bind_front(&MemberHost::on_caller, this), on_refusal});
  contact.port = listener_->port();
  context_.debug("rank {} listens on port {}", context_.rank, contact.port);
}

bool MemberHost::is_for_us(const Introduction& caller) const {
  if (caller.purpose == Purpose::status) return true;
  // Another job's member may be searching these ports, and our own may be at another's old port.
  const bool is_of_job = caller.link == context_.membership.rendezvous;
  if (caller.purpose == Purpose::join)
    return member_.takes_joiners() &&
           (caller.link == 0 || (is_of_job && context_.epoch.number > 0));
  if (caller.purpose == Purpose::claim && member_.phase() == GroupMember::Phase::joining)
    return is_of_job && caller.link != 0;
  // What is relayed may be the Welcome, which names the group.
  return caller.to == context_.rank &&
         (caller.purpose == Purpose::relay || caller.group == context_.group);
}

void MemberHost::on_caller(const Introduction& caller, Socket socket) {
  if (caller.purpose == Purpose::join || caller.purpose == Purpose::relay ||
      caller.purpose == Purpose::claim) {
    member_.accept(caller.purpose, caller.from, connect(std::move(socket)));
  } else if (caller.purpose == Purpose::ring || caller.purpose == Purpose::status) {
    monitor_->accept(caller, std::move(socket));
  } else if (const TransferSession* session = member_.session();
             session != nullptr && session->id() == caller.transfer) {
    dynamic_cast<HostTransfer&>(session->io()).accept(caller, std::move(socket));
  }
}

std::unique_ptr<Connection> MemberHost::connect(Socket socket) const {
  return make_connection(context_.event_loop, std::move(socket), context_.options.peer_timeout);
}

std::pair<std::unique_ptr<Connection>, std::unique_ptr<Connection>> MemberHost::connect_to_self() {
  auto [ours, theirs] = make_socket_pair();
  return {connect(Socket(context_.event_loop, std::move(ours))),
          connect(Socket(context_.event_loop, std::move(theirs)))};
}

void MemberHost::call_coordinator(Seconds pause, const std::optional<Contact>& referred) {
  const auto on_connected = [this](Socket socket, const Endpoint& endpoint) {
    context_.way_to_coordinator = endpoint;
    context_.self.round_trip = path_stats(socket.fd()).round_trip;
    if (!context_.membership.coordinator_contact)
      mark_management(context_.self.contact, socket.local_ip());
    member_.on_connected(connect(std::move(socket)));
  };
  joiner_ = std::make_unique<Joiner>(
      context_, pause, referred,
      Joiner::Handlers{on_connected, std::bind_front(&GroupMember::on_refused, &member_)});
}

std::optional<Error> MemberHost::trouble() const {
  return joiner_ ? std::optional(joiner_->trouble()) : std::nullopt;
}

std::shared_ptr<void> MemberHost::dial(Purpose purpose, Rank rank, const Contact& contact,
                                       OnDialed done) {
  const Membership& membership = context_.membership;
  const bool claims = purpose == Purpose::claim;
  if (claims) allow_open_files(open_files_to_coordinate(membership));
  NameDialer::Target target{.known = rank_endpoints(context_.self.contact, contact)};
  // Its replacement may have another address under the same name, as a pod does.
  if (claims && rank == 0 && context_.absences.contains(0) &&
      !membership.coordinator_ports.empty()) {
    target.hosts = {membership.coordinator};
    target.ports = membership.coordinator_ports;
  }
  const auto dialer = std::make_shared<std::optional<NameDialer>>();
  dialer->emplace(
      context_.event_loop, membership.credentials, std::move(target),
      Introduction{.purpose = purpose,
                   .from = context_.rank,
                   .to = rank,
                   .group = context_.group,
                   .link = membership.rendezvous},
      claims ? ClaimExchange::kTimeToDial : context_.options.peer_timeout,
      Dialer::Handlers{
          [this, done](Socket socket, const Endpoint&) { done(connect(std::move(socket)), false); },
          [done, &self = *dialer](const Error&) { done(nullptr, self && self->was_refused()); }});
  return dialer;
}

void MemberHost::begin(const Transfer& transfer, const std::shared_ptr<const PullConfig>& config,
                       const OpenStore& open_store, std::shared_ptr<TransferObserver> observer) {
  context_.observer = std::move(observer);
  member_.begin(transfer, [=, this](TransferId id, JobRunner& jobs, Send send) {
    return std::make_unique<HostTransfer>(context_, transfer, config,
                                          open_store ? open_store(context_.rank) : nullptr, id,
                                          jobs, std::move(send));
  });
}

void MemberHost::on_answer(Answer answer) {
  if (std::holds_alternative<Formed>(answer)) {
    reminder_.reset();
    monitor_->join_ring();
  }
  std::visit([this](auto& kind) { inbox_.put(std::move(kind)); }, answer);
}

void MemberHost::on_presence(Rank rank, Health health) {
  if (health != Health::alive) inbox_.lost_a_member = true;
  monitor_->on_presence(member_.coordinator()->membership().roster()[rank], rank, health);
}

void MemberHost::on_absent(Rank rank) {
  inbox_.lost_a_member = true;
  if (rank == 0) inbox_.lost_rank_0 = true;
}

void MemberHost::on_left() {
  inbox_.parted = true;
  reminder_.reset();
  if (monitor_) monitor_->leave_ring();
}

}  // namespace weightcast
