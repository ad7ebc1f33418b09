#include "coordinator/membership_server.h"

#include <algorithm>

#include "base/fail.h"
#include "base/strings.h"
#include "control/errors.h"

namespace weightcast {
namespace {

// A live member sends something at least once a second.
constexpr Seconds kTimeToShowLife{3};
constexpr Seconds kContestPeriod{0.05};
// A firewall may refuse calls for a member that lives. By this time it has called us instead.
constexpr Seconds kLongestRefusal{5};
// Members that go at about the same time are announced together.
constexpr Seconds kAnnouncingDelay{0.1};

}  // namespace

struct MembershipServer::Caller {
  explicit Caller(Scheduler& loop) : timer(loop) {}

  std::unique_ptr<Connection> connection;
  Timer timer;
};

MembershipServer::MembershipServer(const Context& context, Handlers handlers,
                                   std::optional<Takeover> takeover)
    : context_(context),
      handlers_(std::move(handlers)),
      slots_(context.size),
      roster_(takeover ? context.roster : Roster(context.size)),
      broadcaster_(context, roster_, [this](Rank to, Frame frame) { send(to, std::move(frame)); }),
      group_(takeover ? context.group : context.seed),
      formed_(takeover.has_value()),
      takeover_(std::move(takeover)),
      expecting_(context.loop),
      announcing_(context.loop) {
  if (!takeover_) {
    for (std::size_t i = 0; i < context.launched.size(); ++i)
      roster_[i + 1].host = context.launched[i];
    return;
  }
  for (Rank rank = 0; rank < slots_.size(); ++rank) {
    const auto absence = context.absences.find(rank);
    if (absence == context.absences.end() || rank == context.rank) {
      expected_.insert(rank);
    } else {
      slots_[rank] = {.absence = absence->second.error, .awaited_in = absence->second.awaited_in};
    }
  }
  expecting_.every(kHeartbeatPeriod, [this] {
    expected_for_ += kHeartbeatPeriod;
    if (expected_for_ > context_.options.peer_timeout) give_up_on_all_expected();
    if (expected_.empty()) expecting_.cancel();
  });
}

MembershipServer::~MembershipServer() = default;

void MembershipServer::accept(std::unique_ptr<Connection> connection) {
  const auto caller = callers_.emplace(callers_.end(), context_.loop);
  caller->connection = std::move(connection);
  caller->connection->start(
      {.on_message =
           [this, caller](const Envelope& envelope) { on_first_message(caller, envelope.message); },
       .on_lost = [this, caller](const Error&) { callers_.erase(caller); }});
}

void MembershipServer::accept(std::unique_ptr<Connection> connection, const Message& first) {
  accept(std::move(connection));
  on_first_message(std::prev(callers_.end()), first);
}

void MembershipServer::on_first_message(Callers::iterator caller, const Message& message) {
  const auto* rejoin = std::get_if<msg::Rejoin>(&message);
  rejoin != nullptr ? on_rejoin(caller, *rejoin) : on_join(caller, expect<msg::Join>(message));
}

void MembershipServer::on_rejoin(Callers::iterator caller, const msg::Rejoin& rejoin) {
  const Rank rank = rejoin.rank;
  if (!formed_ || rank >= slots_.size()) fail_unexpected_message();
  if (disbanded_ || slots_[rank].connection) {
    refuse(caller, disbanded_.value_or(on_host(loss_of(rank, "another process has taken its rank"),
                                               rejoin.peer.host)));
    return;
  }
  std::unique_ptr<Connection> connection = std::move(caller->connection);
  callers_.erase(caller);
  seat(rank, std::move(connection), rejoin.peer);
  send_roster_news(rank);
  handlers_.on_rejoined(rejoin);
  // Only now is there a transfer that could wait for them.
  if (rank != context_.rank || !takeover_) return;
  if (takeover_->alone) give_up_on_all_expected();
  for (const Rank other : takeover_->refusing) on_refusing(other, {});
}

void MembershipServer::on_refusing(Rank rank, Seconds span) {
  if (!takeover_ || !is_present(context_.rank)) return;
  const auto& closed = rank == takeover_->former ? takeover_->closed : std::nullopt;
  if (closed || span > kLongestRefusal)
    give_up_on_expected(rank, closed.value_or("it no longer listens"), context_.restartable);
}

void MembershipServer::give_up_on_expected(Rank rank, const std::string& how, bool may_return) {
  if (expected_.erase(rank) > 0)
    mark_absent(rank, on_host(loss_of(rank, how), roster_[rank].host), may_return);
}

void MembershipServer::give_up_on_all_expected() {
  if (!takeover_) return;
  const std::string silence = silence_for(context_.options.peer_timeout);
  give_up_on_expected(takeover_->former, takeover_->closed.value_or(silence), false);
  for (const Rank rank : std::set(expected_)) {
    give_up_on_expected(rank, takeover_->refusing.contains(rank) ? "it no longer listens" : silence,
                        false);
  }
}

void MembershipServer::on_join(Callers::iterator caller, const msg::Join& join) {
  if (disbanded_) {
    refuse(caller, *disbanded_);
  } else if (join.world_size != slots_.size() || join.rank >= slots_.size()) {
    const Error error = make_error(
        ErrorCode::mismatch,
        fmt::format(
            "the members disagree on the world size: {} (rank {}) has {}, and {} (rank {}) has {}",
            context_.self.host, context_.rank, slots_.size(), join.peer.host, join.rank,
            join.world_size),
        "give every member the same --world-size");
    refuse(caller, error);
    if (!formed_) disband(error);
  } else if (slots_[join.rank].connection) {
    resolve_duplicate(caller, join);
  } else {
    admit(caller, join);
  }
}

// A restarted member may call before its old connection is known to be dead. So the rank goes to
// the newcomer unless the one who has it shows life.
void MembershipServer::resolve_duplicate(Callers::iterator caller, const msg::Join& join) {
  caller->timer.every(kContestPeriod, [this, caller, join, since = context_.loop.now()] {
    const Slot& held = slots_[join.rank];
    if (held.connection && held.connection->last_heard() > since) {
      const Peer& holder = roster_[join.rank];
      const Error error = make_error(
          ErrorCode::mismatch,
          fmt::format("two processes claim rank {}: {} on {} has it, and {} on {} was turned away",
                      join.rank, holder.pid, holder.host, join.peer.pid, join.peer.host),
          "give each process a rank of its own");
      note_refusal(error);
      refuse(caller, error);
    } else if (!held.connection || context_.loop.now() - since > kTimeToShowLife) {
      remove(join.rank, make_error(ErrorCode::member_lost, "it was restarted", "run again"));
      admit(caller, join);
    }
  });
}

void MembershipServer::admit(Callers::iterator caller, const msg::Join& join) {
  std::unique_ptr<Connection> connection = std::move(caller->connection);
  const Rank rank = join.rank;
  Peer peer = join.peer;
  callers_.erase(caller);
  // With no transfer to join, it may be the next command of a script whose rank 0 is still
  // finishing. It will call again.
  const TransferId running = handlers_.running_transfer();
  if (disbanded_ || (formed_ && running == 0)) return;

  give_up_on_expected(rank, "it was restarted", true);
  // A round trip that is measured now would include the time in the queues of a running transfer.
  if (formed_) peer.round_trip = roster_[rank].round_trip;
  peer.came_late = formed_;
  seat(rank, std::move(connection), std::move(peer));
  if (formed_) {
    send(rank, make_frame(0, msg::Welcome{group_, roster_, running - 1, context_.epoch,
                                          context_.options.min_members, context_.restartable}));
    send(rank, make_frame(0, msg::Left{absences()}));
  }
  handlers_.on_joined(rank);
  form_if_complete();
}

void MembershipServer::seat(Rank rank, std::unique_ptr<Connection> connection, Peer peer) {
  connection->start(
      {.on_message = [this, rank](const Envelope& envelope) { on_message(rank, envelope); },
       .on_lost = [this, rank](const Error& error) { remove(rank, loss_of(rank, error.cause)); }});
  const bool is_news = expected_.erase(rank) == 0 || peer.came_late;
  // So that it is among the news for every member that rejoins later.
  if (formed_ && is_news) {
    peer.came_late = true;
    send_to_all(msg::Returned{rank, peer});
  }
  if (slots_[rank].never_started) --never_started_;
  slots_[rank] = {.connection = std::move(connection)};
  roster_[rank] = std::move(peer);
  context_.debug("{} joined", describe(roster_, rank));
  ++present_;
}

// What it may have missed while it had no coordinator.
void MembershipServer::send_roster_news(Rank rank) {
  for (Rank other = 0; other < slots_.size(); ++other) {
    if (roster_[other].came_late) send(rank, make_frame(0, msg::Returned{other, roster_[other]}));
  }
  send(rank, make_frame(0, msg::Left{absences()}));
}

void MembershipServer::send_to_all(const Message& message) {
  const Frame frame = make_frame(0, message);
  for (Rank rank = 0; rank < slots_.size(); ++rank) send(rank, frame);
}

void MembershipServer::form_if_complete() {
  if (formed_ || disbanded_ || present_ + never_started_ < slots_.size()) return;
  const auto least = static_cast<std::size_t>(std::max(context_.options.min_members, 2));
  if (never_started_ > 0 && present_ < least) {
    disband(std::ranges::find_if(slots_, &Slot::never_started)->absence.value_or(Error{}));
  } else {
    form({});
  }
}

void MembershipServer::form(const Error& why_absent) {
  formed_ = true;
  for (Rank rank = 0; rank < slots_.size(); ++rank) {
    Slot& each = slots_[rank];
    if (!each.connection && !each.absence) {
      each.absence = on_host(why_absent, roster_[rank].host);
      each.absence->cause = fmt::format("rank {} never joined", rank);
    }
  }
  broadcaster_.send(present(),
                    {make_frame(0, msg::Welcome{.group = group_,
                                                .roster = roster_,
                                                .min_members = context_.options.min_members,
                                                .restartable = context_.restartable}),
                     make_frame(0, msg::Left{absences()})});
}

void MembershipServer::refuse(Callers::iterator caller, const Error& error) {
  caller->connection->send(0, msg::Farewell{error});
  callers_.erase(caller);
}

void MembershipServer::on_message(Rank rank, const Envelope& envelope) {
  if (const auto* farewell = std::get_if<msg::Farewell>(&envelope.message)) {
    on_farewell(rank, *farewell);
  } else if (formed_ && !broadcaster_.on_message(rank, envelope.message)) {
    handlers_.on_message(rank, envelope);
  }
}

// While the group is forming, only rank 0 can tell a member that has run out of time who is
// missing.
void MembershipServer::on_farewell(Rank rank, const msg::Farewell& farewell) {
  const Error& error = farewell.error;
  const bool timed_out = farewell.unwelcomed && error.code == ErrorCode::timeout;
  if (timed_out && formed_) return;  // it crossed our Welcome
  const int least = context_.options.min_members;
  if (!formed_ && farewell.would_stay && least > 0 && std::cmp_greater_equal(present_, least)) {
    form(make_error(ErrorCode::timeout, "", error.remedy));
    return;
  }
  const Error reason = timed_out ? who_is_missing(error) : error;
  if (!formed_ && (rank == 0 || error.code == ErrorCode::cancelled)) {
    disband(reason);
    return;
  }
  send(rank, make_frame(0, msg::Farewell{reason}));
  const std::unique_ptr<Connection> lingering = std::move(slots_[rank].connection);
  --present_;
  mark_absent(rank, reason, false);
}

void MembershipServer::remove(Rank rank, const Error& error) {
  Slot& held = slots_[rank];
  if (!held.connection) return;
  const Error placed = on_host(error, roster_[rank].host);
  // One that fell silent has had its time.
  const bool may_return = context_.restartable && silence_of(rank) < context_.options.peer_timeout;
  held.connection->drop();
  --present_;
  mark_absent(rank, placed, may_return);
}

void MembershipServer::mark_absent(Rank rank, const Error& error, bool may_return) {
  slots_[rank] = {.absence = error, .awaited_in = may_return ? handlers_.running_transfer() : 0};
  broadcaster_.on_lost(rank);
  if (!formed_) return;
  if (unannounced_.empty()) {
    announcing_.after(kAnnouncingDelay, [this] {
      msg::Left left{absences()};
      std::erase_if(left.members,
                    [&](const Absence& each) { return !unannounced_.contains(each.rank); });
      unannounced_.clear();
      broadcaster_.send(present(), {make_frame(0, left)});
    });
  }
  unannounced_.insert(rank);
  handlers_.on_lost(rank, error, may_return);
}

void MembershipServer::give_up_on(Rank rank, const Error& error) {
  if (formed_ || rank >= slots_.size()) return;
  remove(rank, error);
  if (!slots_[rank].never_started) ++never_started_;
  slots_[rank] = {.absence = error, .never_started = true};
  form_if_complete();
}

void MembershipServer::disband(const Error& error) {
  if (disbanded_) return;
  disbanded_ = error;
  expected_.clear();
  const Frame farewell = make_frame(0, msg::Farewell{error});
  for (Slot& each : slots_) {
    if (each.connection) each.connection->write(farewell);
    each.connection.reset();
  }
}

void MembershipServer::note_refusal(const Error& error) {
  if (last_refusal_ && last_refusal_->cause == error.cause) return;
  last_refusal_ = error;
  context_.log(LogLevel::warning, error.message());
}

std::vector<std::string> MembershipServer::missing(bool once_present) const {
  std::vector<std::string> names;
  for (Rank rank = 0; rank < slots_.size(); ++rank) {
    if (!slots_[rank].connection && (roster_[rank].pid != 0) == once_present)
      names.push_back(describe(roster_, rank));
  }
  return names;
}

std::vector<std::string> MembershipServer::missing() const {
  std::vector<std::string> names = missing(false);
  std::ranges::move(missing(true), std::back_inserter(names));
  return names;
}

Error MembershipServer::who_is_missing(const Error& timeout) const {
  const std::vector<std::string> never_came = missing(false);
  const std::vector<std::string> left = missing(true);
  Error error = timeout;
  error.cause += never_came.empty() ? fmt::format(": {} joined and was lost", list_some(left))
                                    : fmt::format(": {} never joined", list_some(never_came));
  if (last_refusal_) {
    error.cause += ", and " + last_refusal_->cause;
    error.remedy = last_refusal_->remedy;
  }
  return error;
}

Seconds MembershipServer::silence_of(Rank rank) const {
  if (expected_.contains(rank)) return context_.loop.now() - began_;
  const auto& connection = slots_[rank].connection;
  return connection ? context_.loop.now() - connection->last_heard() : Seconds(0);
}

void MembershipServer::send(Rank rank, Frame frame) {
  if (slots_[rank].connection) slots_[rank].connection->write(std::move(frame));
}

std::vector<Rank> MembershipServer::present() const {
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < slots_.size(); ++rank) {
    if (slots_[rank].connection) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<Absence> MembershipServer::absences() const {
  std::vector<Absence> absences;
  for (Rank rank = 0; rank < slots_.size(); ++rank) {
    if (const auto& why = slots_[rank].absence)
      absences.push_back({rank, *why, slots_[rank].awaited_in});
  }
  return absences;
}

std::vector<Rank> MembershipServer::sought() const {
  std::vector<Rank> ranks;
  if (!takeover_ || !context_.restartable || handlers_.running_transfer() == 0) return ranks;
  for (Rank rank = 0; rank < slots_.size(); ++rank) {
    if (slots_[rank].absence && roster_[rank].pid != 0) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace weightcast
