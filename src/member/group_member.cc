#include "member/group_member.h"

#include "base/fail.h"
#include "control/errors.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToExplain{1};
constexpr Seconds kPauseAfterHangUp{0.05};

}  // namespace

GroupMember::GroupMember(Context& context, Platform& platform)
    : context_(context),
      platform_(platform),
      broadcasts_(context,
                  {.send = [this](const Message& message) { send(0, message); },
                   .dial = std::bind_front(&Platform::dial, &platform, Purpose::relay),
                   .on_message = [this](const Envelope& envelope) { on_message(envelope); },
                   .on_error = [this](const Error& error) { on_coordinator_lost(error); }}),
      election_(context,
                {.standing =
                     [this] {
                       return Election::Standing{
                           .is_joining = phase_ == Phase::joining,
                           .is_in_transfer = session_ && !session_->has_outcome(),
                           .to_coordinator = to_coordinator_.get(),
                           .own_server = coordinator_ ? &coordinator_->membership() : nullptr};
                     },
                 .dial = std::bind_front(&Platform::dial, &platform, Purpose::claim),
                 .on_follow = std::bind_front(&GroupMember::follow, this),
                 .on_win = std::bind_front(&GroupMember::take_over, this),
                 .on_shut_out = std::bind_front(&GroupMember::mark_left, this)}),
      deadline_(context.loop),
      scope_(context.loop) {}

// ---- Joining ----

void GroupMember::start() {
  const Seconds timeout = context_.options.join_timeout;
  deadline_.after(timeout, [this, timeout] {
    stop_forming(make_error(ErrorCode::timeout,
                            fmt::format("the group did not form within {:g} s", timeout.count()),
                            "check that every member was started and can reach rank 0, or raise "
                            "--join-timeout"),
                 true);
  });
  call_coordinator({});
}

void GroupMember::call_coordinator(Seconds pause, const std::optional<Contact>& referred) {
  if (context_.rank != 0) {
    platform_.call_coordinator(pause, referred);
    return;
  }
  context_.epoch = {};
  coordinate(std::nullopt);
  auto [ours, theirs] = platform_.connect_to_self();
  coordinator_->membership().accept(std::move(theirs));
  on_connected(std::move(ours));
}

void GroupMember::coordinate(std::optional<Takeover> takeover) {
  const auto resign = [this](Epoch successor) {
    if (!coordinator_ || !successor.supersedes(context_.epoch)) return;
    leave_coordinator(successor);
    election_.on_moved();
  };
  coordinator_ = std::make_unique<Coordinator>(
      context_,
      Coordinator::Handlers{
          .on_presence = std::bind_front(&Platform::on_presence, &platform_),
          .on_replaced = [this, resign](Epoch epoch) { scope_.post([=] { resign(epoch); }); }},
      std::move(takeover));
}

void GroupMember::on_connected(std::unique_ptr<Connection> connection) {
  platform_.stop_calling();
  use_connection(std::move(connection));
  send(0, msg::Join{context_.rank, context_.size, context_.self});
}

void GroupMember::use_connection(std::unique_ptr<Connection> connection) {
  to_coordinator_ = std::move(connection);
  to_coordinator_->start(
      {.on_message = std::bind_front(&BroadcastReceiver::on_message, &broadcasts_),
       .on_lost = [this](const Error& error) {
         broadcasts_.flush();
         on_coordinator_lost(error);
       }});
}

// While rank 0 coordinates, a caller finds it without help.
bool GroupMember::takes_joiners() const {
  return coordinator_ || (phase_ != Phase::left && context_.epoch.number > 0 && to_coordinator_);
}

void GroupMember::accept(Purpose purpose, Rank caller, std::unique_ptr<Connection> connection) {
  if (purpose == Purpose::relay) {
    broadcasts_.accept(std::move(connection));
  } else if (purpose == Purpose::claim) {
    election_.accept(caller, std::move(connection));
  } else if (coordinator_) {
    coordinator_->membership().accept(std::move(connection));
  } else if (takes_joiners() && !context_.roster.empty()) {
    connection->send(0, msg::Referral{context_.roster[context_.epoch.coordinator].contact});
  }
}

// ---- What the coordinator says ----

void GroupMember::send(TransferId transfer, const Message& message) const {
  if (to_coordinator_) to_coordinator_->send(transfer, message);
}

void GroupMember::on_message(const Envelope& envelope) {
  if (phase_ == Phase::left) return;
  std::visit(
      [&](const auto& message) {
        if constexpr (requires { this->on(message); }) {
          this->on(message);
        } else {
          on_transfer_message(envelope);
        }
      },
      envelope.message);
}

void GroupMember::on_transfer_message(const Envelope& envelope) {
  const auto* outcome = std::get_if<msg::Outcome>(&envelope.message);
  // One without nodes is for this member alone, and the transfer goes on.
  if (outcome != nullptr && !outcome->report.nodes.empty())
    over_ = std::max(over_, envelope.transfer);
  if (outcome != nullptr || std::holds_alternative<msg::Role>(envelope.message)) unchecked_ = 0;
  if (session_ && session_->id() == envelope.transfer) {
    session_->on_message(envelope.message);
  } else if (outcome != nullptr && envelope.transfer > transfers_) {
    missed_[envelope.transfer] = outcome->report;
  }
}

void GroupMember::on(const msg::Welcome& welcome) {
  if (phase_ != Phase::joining || welcome.roster.size() != context_.size ||
      welcome.epoch.coordinator >= context_.size)
    fail_unexpected_message();
  phase_ = Phase::idle;
  deadline_.cancel();
  context_.group = welcome.group;
  context_.roster = welcome.roster;
  context_.epoch = welcome.epoch;
  context_.options.min_members = welcome.min_members;
  context_.restartable = welcome.restartable;
  over_ = transfers_ = welcome.transfers;
  if (welcome.roster[context_.rank].came_late) unchecked_ = transfers_ + 1;
  platform_.on_answer(Formed{});
}

void GroupMember::on(const msg::Referral& referral) {
  if (phase_ != Phase::joining) fail_unexpected_message();
  to_coordinator_.reset();
  call_coordinator({}, referral.coordinator);
}

void GroupMember::on(const msg::Returned& returned) {
  if (returned.rank >= context_.roster.size()) fail_unexpected_message();
  context_.roster[returned.rank] = returned.peer;
  context_.absences.erase(returned.rank);
}

void GroupMember::on(const msg::Left& left) {
  for (const Absence& absence : left.members) {
    if (absence.rank >= context_.roster.size()) fail_unexpected_message();
    context_.absences[absence.rank] = absence;
    platform_.on_absent(absence.rank);
  }
}

void GroupMember::on(const msg::BarrierRelease& release) {
  if (phase_ != Phase::barrier || release.entries.size() != context_.size)
    fail_unexpected_message();
  phase_ = Phase::idle;
  platform_.on_answer(Released{release.entries});
}

void GroupMember::on(const msg::Over& over) {
  over_ = std::max(over_, over.transfers);
  // It may have been making another call, and would be out of step for good.
  if (unchecked_ != 0 && unchecked_ <= over_) {
    leave(missed_call_error());
  } else if (session_ && session_->id() <= over_) {
    session_->abandon(missed_call_error());
  }
}

Error GroupMember::missed_call_error() const {
  return on_host(
      make_error(ErrorCode::member_lost,
                 fmt::format("this transfer ended while rank {} had no coordinator", context_.rank),
                 "see what happened to the coordinator, then run again to finish"),
      context_.self.host);
}

// ---- Changing the coordinator ----

void GroupMember::on_coordinator_lost(const Error& error) {
  if (!to_coordinator_) return;
  const Seconds silence = context_.loop.now() - to_coordinator_->last_heard();
  to_coordinator_.reset();
  const bool can_go_on = !coordinator_ && error.code == ErrorCode::network;
  if (can_go_on && phase_ == Phase::joining) {
    call_coordinator(kPauseAfterHangUp);
    return;
  }
  const Rank rank = context_.epoch.coordinator;
  loss_ =
      context_.absences.contains(rank)
          ? context_.absences[rank].error
          : on_host(loss_of(rank, error.cause),
                    context_.roster.empty() ? context_.coordinator : context_.roster[rank].host);
  // A barrier needs every member, so no successor could end it.
  if (!can_go_on || phase_ == Phase::barrier) {
    mark_left(*loss_);
    return;
  }
  platform_.on_absent(rank);
  election_.on_connection_lost(error, silence);
}

void GroupMember::on(const msg::Moved& moved) {
  if (coordinator_ || moved.epoch.coordinator >= context_.size) fail_unexpected_message();
  to_coordinator_.reset();
  context_.epoch = moved.epoch;
  if (phase_ == Phase::joining) {
    call_coordinator(kPauseAfterHangUp);
  } else if (phase_ == Phase::barrier) {
    mark_left(missed_call_error());
  } else {
    election_.on_moved();
  }
}

// Each has accepted the other's claim.
void GroupMember::on(const msg::Rejoin& /*crossed*/) {
  on_coordinator_lost(make_error(ErrorCode::network, "it has resigned", ""));
}

void GroupMember::leave_coordinator(Epoch for_epoch) {
  if (coordinator_) {
    context_.debug("rank {} has taken over", for_epoch.coordinator);
    coordinator_->membership().send_to_all(msg::Moved{for_epoch});
    to_coordinator_.reset();
    coordinator_.reset();
  } else if (to_coordinator_) {
    to_former_ = std::move(to_coordinator_);
    to_former_->send(0, msg::Moved{for_epoch});
    to_former_->start({[](const Envelope&) {}, [this](const Error&) { to_former_.reset(); }});
  }
  broadcasts_.flush();
  context_.epoch = for_epoch;
}

void GroupMember::follow(std::unique_ptr<Connection> connection, Epoch epoch) {
  leave_coordinator(epoch);
  if (phase_ == Phase::left) return;
  phase_ == Phase::joining ? on_connected(std::move(connection)) : rejoin(std::move(connection));
}

void GroupMember::take_over(Epoch epoch, Takeover takeover) try {
  auto [ours, theirs] = platform_.connect_to_self();
  leave_coordinator(epoch);
  if (phase_ == Phase::left) return;
  context_.log(LogLevel::warning,
               fmt::format("{} takes over from {} as the coordinator",
                           weightcast::describe(context_.roster, context_.rank),
                           weightcast::describe(context_.roster, takeover.former)));
  coordinate(std::move(takeover));
  coordinator_->membership().accept(std::move(theirs));
  rejoin(std::move(ours));
} catch (const Failure& failure) {
  // The caller may be a connection, which would take this for its own failure.
  leave(failure.error());
}

void GroupMember::rejoin(std::unique_ptr<Connection> connection) {
  loss_.reset();
  use_connection(std::move(connection));
  // Some may have been let out of it, and the others not.
  if (phase_ == Phase::barrier) {
    leave(missed_call_error());
    return;
  }
  msg::Rejoin message{.rank = context_.rank,
                      .peer = context_.roster[context_.rank],
                      .over = over_,
                      .transfer = unchecked_,
                      .call_unchecked = unchecked_ != 0};
  if (session_ && !session_->has_outcome()) {
    message.transfer = transfers_;
    message.resume = session_->suspend();
  }
  send(0, message);
  if (message.resume && cancellation_)
    send(transfers_, msg::Failed{.reach = msg::Failed::Reach::job, .error = *cancellation_});
}

// ---- What the user asks ----

// Rank 0 answers a Farewell with one of its own, which may say more.
void GroupMember::stop_forming(const Error& error, bool would_stay) {
  Error placed = on_host(error, context_.self.host);
  if (to_coordinator_) {
    send(0, msg::Farewell{placed, would_stay, true});
    deadline_.after(kTimeToExplain, [this, placed] { mark_left(placed); });
    return;
  }
  if (const auto trouble = platform_.trouble(); trouble && error.code == ErrorCode::timeout) {
    placed.cause += ": " + trouble->cause;
    placed.remedy = trouble->remedy;
  }
  mark_left(placed);
}

void GroupMember::begin(Transfer transfer, const TransferSession::OpenIo& open_io) {
  ++operations_.at(static_cast<std::size_t>(transfer.operation));
  if (auto missed = missed_.extract(++transfers_)) {
    on_transfer_ended(std::move(missed.mapped()));
  } else if (phase_ == Phase::left || transfers_ <= over_) {
    on_transfer_ended({.error = phase_ == Phase::left ? leaving_ : missed_call_error()});
  } else {
    phase_ = Phase::transfer;
    call_.emplace(std::move(transfer), open_io);
    open_session();
    election_.on_transfer_begun();
  }
}

void GroupMember::open_session() {
  if (!call_) return;
  session_.reset();
  session_ = std::make_unique<TransferSession>(
      context_, transfers_, chain({context_.seed}, {++sessions_}).low | 1U, call_->first,
      call_->second,
      TransferSession::Handlers{
          .send = [this](const Message& message) { send(transfers_, message); },
          .on_progress =
              [this](Progress progress) {
                progress.rank = static_cast<int>(context_.rank);
                platform_.on_progress(progress);
              },
          .on_unanswered =
              [this](const Error& error) {
                if (to_coordinator_) to_coordinator_->drop();
                mark_left(error);
              },
          .on_restart = std::bind_front(&GroupMember::open_session, this),
          .on_end = std::bind_front(&GroupMember::on_transfer_ended, this)});
  if (cancellation_) session_->cancel(*cancellation_);
}

void GroupMember::on_transfer_ended(Report report) {
  session_.reset();
  call_.reset();
  cancellation_.reset();
  context_.observer.reset();
  if (phase_ == Phase::transfer) phase_ = Phase::idle;
  if (leaving_) leave(Error(*leaving_));
  report.rank = static_cast<int>(context_.rank);
  platform_.on_answer(std::move(report));
}

void GroupMember::enter_barrier(std::string entry) {
  if (!to_coordinator_) mark_left(loss_.value_or(missed_call_error()));
  if (phase_ == Phase::left) {
    platform_.on_answer(leaving_.value_or(Error{}));
    return;
  }
  phase_ = Phase::barrier;
  send(0, msg::BarrierEntry{std::move(entry)});
}

void GroupMember::cancel(const Error& error) {
  if (session_) {
    session_->cancel(cancellation_.emplace(on_host(error, context_.self.host)));
  } else if (phase_ == Phase::joining || phase_ == Phase::barrier) {
    leave(error);
  }
}

void GroupMember::leave(const Error& error) {
  const Error placed = on_host(error, context_.self.host);
  if (phase_ == Phase::joining) {
    stop_forming(placed);
  } else if (session_ && !context_.launched.empty() && phase_ == Phase::transfer) {
    // The members that it has started end with it, so it may as well stop them in good order.
    leaving_ = cancellation_ = placed;
    session_->cancel(placed);
  } else {
    send(0, msg::Farewell{placed});
    mark_left(placed);
  }
}

void GroupMember::mark_left(const Error& error) {
  const Phase before = std::exchange(phase_, Phase::left);
  if (before == Phase::left) return;
  leaving_ = error;
  deadline_.cancel();
  platform_.stop_calling();
  platform_.on_left();
  election_.close();
  to_coordinator_.reset();
  to_former_.reset();
  if (coordinator_ && before != Phase::joining) {
    coordinator_->membership().send_to_all(msg::Left{{{context_.rank, error}}});
    coordinator_.reset();
  }
  if (session_) {
    session_->abandon(error);
  } else if (before == Phase::transfer) {  // whose session could not be made
    platform_.on_answer(Report{.rank = static_cast<int>(context_.rank), .error = error});
  } else if (before != Phase::idle) {
    platform_.on_answer(error);
  }
}

MemberStatus GroupMember::describe() const {
  MemberStatus status{.rank = context_.rank,
                      .phase = context_.roster.empty() ? "forming" : "idle",
                      .operations = operations_,
                      .transport = std::string(to_string(Carried{})),
                      .error = phase_ == Phase::left ? leaving_ : std::nullopt};
  if (phase_ == Phase::joining)
    status.waits_for = platform_.trouble() ? "rank 0, on " + context_.coordinator : "other members";
  if (phase_ == Phase::barrier) status.waits_for = "the ranks that go first";
  if (session_) session_->describe(status);
  if (session_ && !to_coordinator_) status.waits_for = "a new coordinator";
  // The coordinator knows who the others are.
  if (coordinator_ && (status.waits_for.empty() || status.waits_for == "other members"))
    status.waits_for = coordinator_->awaited();
  return status;
}

}  // namespace weightcast
