#include "member/group_member.h"

#include <unistd.h>

#include "base/fail.h"
#include "base/strings.h"
#include "base/system.h"
#include "coordinator/coordinator.h"
#include "engine/joiner.h"
#include "engine/monitor.h"
#include "engine/reminder.h"
#include "member/transfer_session.h"
#include "net/addresses.h"
#include "net/listener.h"
#include "weightcast/text.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToExplain{1};
constexpr Seconds kPauseAfterHangUp{0.05};

std::unique_ptr<Acceptor> open_port(const Context& context) {
  const Membership& membership = context.membership;
  const bool loopback_only = membership.local || membership.size == 1;
  const auto& range = context.options.port_range;
  std::vector<std::uint16_t> ports{0};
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
    if (auto acceptor = Acceptor::listen(context.loop, {loopback_only ? "127.0.0.1" : "", port}))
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

}  // namespace

GroupMember::GroupMember(EventLoop& loop, ThreadPool& pool, Inbox& inbox, Membership membership,
                         GroupOptions options)
    : inbox_(inbox),
      context_{.loop = loop,
               .pool = pool,
               .membership = std::move(membership),
               .options = std::move(options),
               .log =
                   [&inbox](LogLevel level, const std::string& text) {
                     inbox.put(Inbox::Log{level, printable(text)});
                   }},
      deadline_(loop) {}

GroupMember::~GroupMember() = default;

void GroupMember::start() {
  listen();
  monitor_ = std::make_unique<Monitor>(context_, [this] { return describe_self(); });
  inbox_.put(Inbox::Listening{context_.contact});
  const Seconds timeout = context_.options.join_timeout;
  deadline_.after(timeout, [this, timeout] {
    stop_forming(make_error(ErrorCode::timeout,
                            fmt::format("the group did not form within {:g} s", timeout.count()),
                            "check that every member was started and can reach rank 0, or raise "
                            "--join-timeout"),
                 true);
  });
  context_.rank() == 0 ? lead() : call_coordinator(Seconds(0));
  reminder_ =
      std::make_unique<Reminder>(context_, coordinator_ ? &coordinator_->membership() : nullptr,
                                 [this] { return joiner_ ? joiner_->trouble().message() : ""; });
}

void GroupMember::lead() {
  coordinator_ = std::make_unique<Coordinator>(context_, [this](Rank rank, Health health) {
    if (health != Health::alive) inbox_.lost_a_member = true;
    monitor_->on_presence(coordinator_->membership().roster()[rank], rank, health);
  });
  auto [ours, theirs] = make_socket_pair();
  coordinator_->membership().admit(Socket(context_.loop, std::move(theirs)));
  join(Socket(context_.loop, std::move(ours)));
}

void GroupMember::listen() {
  Contact& contact = context_.contact;
  contact.network = context_.membership.local ? 0 : namespace_identity("net");
  contact.addresses = local_addresses(context_.options.interfaces);
  // "CLIENT PORT SERVER PORT"
  const std::string ssh = environment_variable("SSH_CONNECTION").value_or("");
  if (const auto words = split(ssh, ' '); words.size() == 4) mark_management(contact, words[2]);

  listener_ = std::make_unique<Listener>(
      context_.loop, open_port(context_), context_.membership.credentials,
      Listener::Handlers{
          .is_for_us =
              [this](const Introduction& caller) {
                if (caller.purpose == Purpose::status) return true;
                return caller.to == context_.rank() &&
                       (caller.purpose == Purpose::join ? coordinator_ != nullptr
                                                        : caller.group == context_.group);
              },
          .on_caller =
              [this](const Introduction& caller, Socket socket) {
                if (caller.purpose == Purpose::join) {
                  coordinator_->membership().admit(std::move(socket));
                } else if (caller.purpose == Purpose::ring || caller.purpose == Purpose::status) {
                  monitor_->accept(caller, std::move(socket));
                } else if (session_ && session_->id() == caller.transfer) {
                  session_->accept(caller, std::move(socket));
                }
              },
          .on_refusal =
              [this](const Error& error) {
                if (coordinator_ && !formed_) coordinator_->membership().note_refusal(error);
                context_.debug("{}", error.message());
              }});
  contact.port = listener_->port();
  context_.debug("rank {} listens on port {}", context_.rank(), contact.port);
}

void GroupMember::call_coordinator(Seconds pause) {
  joiner_ = std::make_unique<Joiner>(
      context_, pause,
      Joiner::Handlers{
          .on_connected =
              [this](Socket socket, const Endpoint& endpoint) {
                context_.way_to_coordinator = endpoint;
                if (!context_.membership.coordinator_contact) {
                  mark_management(context_.contact, socket.local_ip());
                }
                joiner_.reset();
                join(std::move(socket));
              },
          .on_refused =
              [this](const Error& error) { part(on_host(error, context_.membership.host)); }});
}

void GroupMember::join(Socket socket) {
  to_coordinator_ =
      std::make_unique<Connection>(context_.loop, std::move(socket), context_.options.peer_timeout);
  to_coordinator_->start({.on_message = [this](const Envelope& envelope) { on_message(envelope); },
                          .on_lost = [this](const Error& error) { on_coordinator_lost(error); }});
  const Membership& membership = context_.membership;
  to_coordinator_->send(0, msg::Join{.rank = membership.rank,
                                     .world_size = membership.size,
                                     .peer = {.host = membership.host,
                                              .pid = static_cast<std::uint32_t>(::getpid()),
                                              .stores = membership.stores,
                                              .supplies = membership.supplies,
                                              .contact = context_.contact}});
}

void GroupMember::on_message(const Envelope& envelope) {
  if (const auto* welcome = std::get_if<msg::Welcome>(&envelope.message)) {
    on_welcome(*welcome);
  } else if (const auto* returned = std::get_if<msg::Returned>(&envelope.message)) {
    if (returned->rank >= context_.roster.size()) fail_unexpected_message();
    context_.roster[returned->rank] = returned->peer;
  } else if (const auto* farewell = std::get_if<msg::Farewell>(&envelope.message)) {
    part(farewell->error);
  } else if (const auto* warning = std::get_if<msg::Warning>(&envelope.message)) {
    context_.log(LogLevel::warning, warning->text);
  } else if (const auto* met = std::get_if<msg::BarrierRelease>(&envelope.message)) {
    if (!std::exchange(barrier_, false) || met->words.size() != context_.roster.size())
      fail_unexpected_message();
    inbox_.put(Inbox::Met{met->words});
  } else if (session_ && session_->id() == envelope.transfer) {
    session_->on_message(envelope.message);
  } else if (const auto* outcome = std::get_if<msg::Outcome>(&envelope.message);
             outcome != nullptr && envelope.transfer > transfers_) {
    missed_[envelope.transfer] = outcome->report;
  }
}

void GroupMember::on_welcome(const msg::Welcome& welcome) {
  if (formed_ || welcome.roster.size() != context_.membership.size) fail_unexpected_message();
  formed_ = true;
  reminder_.reset();
  deadline_.cancel();
  context_.group = welcome.group;
  context_.roster = welcome.roster;
  transfers_ = welcome.transfers;
  monitor_->join_ring();
  inbox_.put(Inbox::Formed{});
}

void GroupMember::on_coordinator_lost(const Error& error) {
  to_coordinator_.reset();
  if (!formed_ && !coordinator_ && error.code == ErrorCode::network) {
    call_coordinator(kPauseAfterHangUp);
    return;
  }
  part({.code = ErrorCode::member_lost,
        .host = formed_ ? context_.roster.front().host : context_.membership.coordinator,
        .cause = "rank 0 was lost: " + error.cause,
        .remedy = "see what happened to it, then run again to finish"});
}

// Rank 0 answers a Farewell with one of its own, which may say more.
void GroupMember::stop_forming(const Error& error, bool would_stay) {
  Error placed = on_host(error, context_.membership.host);
  if (to_coordinator_) {
    to_coordinator_->send(0, msg::Farewell{placed, would_stay, true});
    deadline_.after(kTimeToExplain, [this, placed] { part(placed); });
    return;
  }
  if (joiner_ && error.code == ErrorCode::timeout) {
    placed.cause += ": " + joiner_->trouble().cause;
    placed.remedy = joiner_->trouble().remedy;
  }
  part(placed);
}

void GroupMember::begin(Transfer transfer, std::shared_ptr<const PullConfig> config,
                        std::shared_ptr<Timeline> timeline) {
  ++operations_.at(static_cast<std::size_t>(transfer.operation));
  if (auto missed = missed_.extract(++transfers_); missed || parted_) {
    Report report = missed ? std::move(missed.mapped()) : Report{.error = parted_};
    report.rank = static_cast<int>(context_.rank());
    inbox_.put(std::move(report));
    return;
  }
  context_.timeline = std::move(timeline);
  report_due_ = true;
  session_ = std::make_unique<TransferSession>(
      context_, transfers_, std::move(transfer), std::move(config),
      TransferSession::Handlers{.send =
                                    [this](const Message& message) {
                                      if (to_coordinator_)
                                        to_coordinator_->send(transfers_, message);
                                    },
                                .on_progress =
                                    [this](Progress progress) {
                                      progress.rank = static_cast<int>(context_.rank());
                                      inbox_.put(std::move(progress));
                                    },
                                .on_unanswered =
                                    [this](const Error& error) {
                                      if (to_coordinator_) to_coordinator_->drop();
                                      part(error);
                                    },
                                .on_end =
                                    [this](Report report) {
                                      session_.reset();
                                      report_due_ = false;
                                      context_.timeline.reset();
                                      if (leaving_) leave(*leaving_);
                                      inbox_.put(std::move(report));
                                    }});
}

void GroupMember::meet(std::string word) {
  if (parted_) {
    inbox_.put(*parted_);
    return;
  }
  barrier_ = true;
  to_coordinator_->send(0, msg::BarrierEntry{std::move(word)});
}

void GroupMember::cancel(const Error& error) {
  if (!formed_) {
    stop_forming(error);
  } else if (session_) {
    session_->cancel(on_host(error, context_.membership.host));
  } else if (barrier_) {
    leave(error);
  }
}

void GroupMember::leave(const Error& error) {
  const Error placed = on_host(error, context_.membership.host);
  if (!formed_) {
    stop_forming(placed);
  } else if (coordinator_ && session_) {
    // Nobody can go on without rank 0, so it may as well stop them in good order.
    leaving_ = placed;
    session_->cancel(placed);
  } else {
    if (coordinator_) coordinator_->membership().disband(placed);
    if (to_coordinator_) to_coordinator_->send(0, msg::Farewell{placed});
    part(placed);
  }
}

void GroupMember::on_started_member_ended(Rank rank, const Error& error) {
  if (coordinator_) coordinator_->membership().give_up_on(rank, error);
}

MemberStatus GroupMember::describe_self() const {
  MemberStatus status{.rank = context_.rank(),
                      .phase = formed_ ? "idle" : "forming",
                      .operations = operations_,
                      .transport = std::string(to_string(Carried{})),
                      .error = parted_};
  if (!formed_)
    status.waits_for = joiner_ ? "rank 0, on " + context_.membership.coordinator : "other members";
  if (barrier_) status.waits_for = "the ranks that go first";
  if (session_) session_->describe(status);
  // Rank 0 knows who the others are.
  if (coordinator_ && (status.waits_for.empty() || status.waits_for == "other members")) {
    status.waits_for = coordinator_->awaited();
  }
  return status;
}

void GroupMember::part(const Error& error) {
  if (parted_) return;
  parted_ = error;
  inbox_.parted = true;
  deadline_.cancel();
  reminder_.reset();
  joiner_.reset();
  if (monitor_) monitor_->leave_ring();
  to_coordinator_.reset();
  if (!formed_ || barrier_) inbox_.put(error);
  if (session_) {
    session_->abandon(error);
  } else if (std::exchange(report_due_, false)) {
    inbox_.put(Report{.rank = static_cast<int>(context_.rank()), .error = error});
  }
}

}  // namespace weightcast
