#include "member/election.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "control/errors.h"

namespace weightcast {
namespace {

using Kind = msg::Claim::Kind;

// For a claim to reach those next in the order of succession.
constexpr Seconds kTurn{0.25};
// Between transfers only keep-alives come, one a second.
constexpr Seconds kSilenceWhileIdle{1.5};

}  // namespace

Election::Election(const Context& context, Handlers handlers)
    : context_(context),
      handlers_(std::move(handlers)),
      claims_(context, {.dial = handlers_.dial,
                        .on_change = [this] { review(); },
                        .on_accepted = std::bind_front(&Election::on_accepted, this)}),
      ticker_(context.loop) {}

void Election::accept(Rank caller, std::unique_ptr<Connection> connection) {
  if (has_left_) return;
  claims_.accept(caller, std::move(connection));
  run_ticks();
}

void Election::on_transfer_begun() {
  patience_ = kPatienceAtFirst;
  quiet_ = {};
  moves_ = 0;
  run_ticks();
}

void Election::on_connection_lost(const Error& error, Seconds silence) {
  closed_ = error.cause;
  timed_out_ = silence >= context_.options.peer_timeout;
  quiet_ = {};
  review();
}

void Election::on_moved() {
  start_afresh();
  ++moves_;
  run_ticks();
}

void Election::start_afresh() {
  quiet_ = campaigning_ = unheeded_ = {};
  closed_.reset();
  timed_out_ = false;
  candidacy_.reset();
}

void Election::close() {
  has_left_ = true;
  ticker_.cancel();
  claims_.close();
}

void Election::run_ticks() {
  if (has_left_ || std::exchange(ticking_, true)) return;
  ticker_.every(kHeartbeatPeriod, [this] {
    quiet_ += kHeartbeatPeriod;
    if (candidacy_) campaigning_ += kHeartbeatPeriod;
    const bool is_unheeded = candidacy_ && claims_.connected().size() > claims_.newcomers().size();
    unheeded_ += is_unheeded ? kHeartbeatPeriod : Seconds(0);
    review();
    const Standing standing = handlers_.standing();
    const bool may_seek = standing.own_server != nullptr && context_.epoch.number > 0;
    if (standing.is_in_transfer || !claims_.idle() || may_seek) return;
    ticking_ = false;
    ticker_.cancel();
  });
}

// Two sides that cannot reach each other would take the rest from each other for ever. So each
// time that a member's coordinator resigns, it waits twice as long.
Seconds Election::patience() const {
  const Seconds usual = std::min(patience_, context_.options.peer_timeout / 2);
  return std::min(usual * std::pow(2, std::max(moves_ - 1, 0)), context_.options.peer_timeout);
}

// By rank from the coordinator's on, so that earlier ones come last. But what has silenced the
// coordinator may have struck its machine and its rack too. Each turn is for twice as many members
// as the one before.
Seconds Election::time_until_turn() const {
  const Peer& former = context_.roster[context_.epoch.coordinator];
  const auto key = [&](Rank rank) {
    const Peer& peer = context_.roster[rank];
    return std::tuple(peer.contact.network == former.contact.network,
                      peer.locality == former.locality, rank < context_.epoch.coordinator, rank);
  };
  unsigned before = 0;
  for (Rank rank = 0; rank < context_.size; ++rank) {
    if (rank != context_.epoch.coordinator && !context_.absences.contains(rank) &&
        key(rank) < key(context_.rank))
      ++before;
  }
  return kTurn * static_cast<double>(std::bit_width(before));
}

bool Election::is_adrift(const Standing& standing) const {
  if (standing.own_server != nullptr) return false;
  if (standing.to_coordinator == nullptr) return true;
  if (standing.is_in_transfer) return quiet_ > patience() / 2;
  return quiet_ > 2 * kHeartbeatPeriod &&
         context_.loop.now() - last_heard_ > std::max(kSilenceWhileIdle, patience());
}

bool Election::is_acceptable(const msg::Claim& claim, const Standing& standing) const {
  // One that has sent its Join must not send another, unless that was to itself.
  if (standing.is_joining)
    return claim.kind != Kind::tentative &&
           (standing.to_coordinator == nullptr || standing.own_server != nullptr);
  const bool is_newer = claim.epoch.supersedes(context_.epoch);
  const bool is_of_group = !context_.absences.contains(claim.epoch.coordinator);
  if (!is_adrift(standing)) return claim.kind == Kind::established && is_newer && is_of_group;
  if (claim.kind != Kind::tentative)
    return is_newer || candidacy_ || standing.to_coordinator == nullptr;
  return is_newer && is_of_group && (!candidacy_ || claim.epoch.supersedes(*candidacy_));
}

void Election::review() {
  if (has_left_) return;
  const Standing standing = handlers_.standing();
  if (const Connection* line = standing.to_coordinator;
      line != nullptr && std::exchange(last_heard_, line->last_heard()) != line->last_heard())
    start_afresh();

  if (standing.is_joining) claims_.abstain();
  if (auto taken =
          claims_.take([&](const auto& claim) { return is_acceptable(claim, standing); })) {
    start_afresh();
    patience_ = std::max(patience_, kPatienceAtFirst);
    claims_.offer({});
    handlers_.on_follow(std::move(taken->connection), taken->epoch);
  } else if (standing.own_server != nullptr && !standing.is_joining) {
    recruit(*standing.own_server);
  } else if (const Seconds overdue = quiet_ - (closed_ ? Seconds(0) : patience());
             standing.is_in_transfer && overdue >= Seconds(0) &&
             (candidacy_ || overdue >= time_until_turn())) {
    campaign();
  } else {
    candidacy_.reset();
    claims_.offer({});
  }
}

void Election::campaign() {
  if (!candidacy_) {
    context_.debug("no word from {}; offering to coordinate",
                   describe(context_.roster, context_.epoch.coordinator));
    campaigning_ = {};
  }
  candidacy_ = {context_.epoch.number + 1, context_.rank};
  std::map<Rank, ClaimExchange::Offer> offers;
  for (Rank rank = 0; rank < context_.size; ++rank) {
    if (rank != context_.rank && !context_.absences.contains(rank)) offers[rank] = {{*candidacy_}};
  }
  const std::size_t others = offers.size();
  claims_.offer(std::move(offers));

  const Seconds timeout = context_.options.peer_timeout;
  const bool is_too_late = (timed_out_ || quiet_ > timeout) &&
                           campaigning_ > std::min(ClaimExchange::kTimeToDial, timeout / 2);
  const std::size_t newcomers = claims_.newcomers().size();
  // A firewall on this host may be what refuses, but then the old connection would not have ended.
  const bool all_are_gone = handlers_.standing().to_coordinator == nullptr &&
                            claims_.refusing().size() + newcomers == others;
  if (all_are_gone || (is_too_late && claims_.connected().size() == newcomers)) {
    win(newcomers == 0);
  } else if (is_too_late && unheeded_ > kSilenceWhileIdle) {
    const Rank former = context_.epoch.coordinator;
    handlers_.on_shut_out(on_host(loss_of(former, closed_.value_or(silence_for(timeout))),
                                  context_.roster[former].host));
  }
}

void Election::win(bool alone) {
  Takeover takeover{.former = context_.epoch.coordinator, .closed = closed_, .alone = alone};
  for (const auto& [rank, span] : claims_.refusing()) takeover.refusing.insert(rank);
  const Epoch epoch = candidacy_.value_or(Epoch{});
  start_afresh();
  handlers_.on_win(epoch, std::move(takeover));
}

void Election::on_accepted(std::unique_ptr<Connection> connection, const Message& answer) {
  if (candidacy_ && std::holds_alternative<msg::Rejoin>(answer)) win(false);
  MembershipServer* const server = handlers_.standing().own_server;
  if (server == nullptr) return;
  server->accept(std::move(connection), answer);
  // The others need not wait for the next tick, but nor is all this to be done for each of them.
  if (server->present().size() <= 2) review();
}

void Election::recruit(MembershipServer& server) {
  std::map<Rank, ClaimExchange::Offer> offers;
  const msg::Claim recall{context_.epoch, Kind::recall};
  for (const Rank rank : claims_.connected()) {
    if (rank < context_.size && !server.is_present(rank)) offers[rank] = {recall, false};
  }
  for (const Rank rank : server.sought()) offers[rank] = {recall};
  for (const Rank rank : server.expected()) offers[rank] = {{context_.epoch, Kind::established}};
  offers.erase(context_.rank);
  claims_.offer(std::move(offers));
  for (const auto& [rank, span] : claims_.refusing()) server.on_refusing(rank, span);
}

}  // namespace weightcast
