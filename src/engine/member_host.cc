#include "engine/member_host.h"

#include <unistd.h>

#include "base/strings.h"
#include "base/system.h"
#include "engine/host_transfer.h"
#include "launch/host_list.h"
#include "transport/tcp/congestion.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

std::unique_ptr<Acceptor> open_port(const HostContext& context) {
  const Membership& membership = context.membership;
  const bool loopback_only = membership.local || membership.size == 1;
  const auto& range = context.options.port_range;
  std::vector<std::uint16_t> ports = membership.member_ports;
  ports.push_back(0);
  std::string remedy = "widen --port-range";
  if (membership.rank == 0 && !membership.coordinator_ports.empty()) {
    ports = membership.coordinator_ports;
    remedy =
        "see whether another rank 0 is running there, or choose a port with --coordinator "
        "HOST:PORT";
  } else if (range) {
    ports.clear();
    for (unsigned port = range->first; port <= range->last; ++port) {
      // Rank 0 may start after us on this host, and needs its port to be free.
      if (std::ranges::count(membership.coordinator_ports, port) == 0 ||
          range->first == range->last) {
        ports.push_back(static_cast<std::uint16_t>(port));
      }
    }
  }
  std::vector<std::string> busy;
  for (const std::uint16_t port : ports) {
    if (auto acceptor =
            Acceptor::listen(context.event_loop, {loopback_only ? "127.0.0.1" : "", port}))
      return acceptor;
    busy.push_back(std::to_string(port));
  }
  fail(ErrorCode::network,
       fmt::format("cannot listen: {} {} {} in use", busy.size() == 1 ? "port" : "ports",
                   list_some(busy), busy.size() == 1 ? "is" : "are"),
       remedy);
}

// Host names lead to the management network, and ssh and the way to rank 0 follow host names.
void mark_management(Contact& contact, std::string_view ip) {
  for (InterfaceAddress& address : contact.addresses) {
    if (address.ip == ip) address.management = true;
  }
}

Context context_for(EventLoop& loop, Inbox& inbox, const Membership& membership,
                    GroupOptions options) {
  Context context{
      .loop = loop,
      .rank = membership.rank,
      .size = membership.size,
      .self = {.host = membership.host,
               .pid = static_cast<std::uint32_t>(::getpid()),
               .stores = membership.stores,
               .supplies = membership.supplies,
               .locality = membership.locality},
      .options = std::move(options),
      .log = [&inbox](LogLevel level,
                      const std::string& text) { inbox.put(Inbox::Log{level, printable(text)}); },
      .coordinator = membership.coordinator,
      .restartable = membership.restartable,
      .stays = membership.stays,
      .local = membership.local,
      .cores = usable_cores(),
      .seed = random_number(),
      .measures_time = true};
  for (const std::string& host : membership.launched)
    context.launched.emplace_back(without_user(host));
  return context;
}

}  // namespace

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
  contact.network = context_.local ? 0 : namespace_identity("net");
  contact.addresses = local_addresses(context_.options.interfaces);
  context_.self.subnet = main_subnet(contact.addresses);
  // "CLIENT PORT SERVER PORT"
  const std::string ssh = environment_variable("SSH_CONNECTION").value_or("");
  if (const auto words = split(ssh, ' '); words.size() == 4) mark_management(contact, words[2]);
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
                       std::shared_ptr<TransferObserver> observer) {
  context_.observer = std::move(observer);
  member_.begin(transfer, [=, this](TransferId id, JobRunner& jobs, Send send) {
    return std::make_unique<HostTransfer>(context_, transfer, config, id, jobs, std::move(send));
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
