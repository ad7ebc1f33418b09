#include "member/group_member.h"

#include "base/fail.h"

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
                   .dial = std::bind_front(&Platform::dial, &platform),
                   .on_message = [this](const Envelope& envelope) { on_message(envelope); },
                   .on_error = [this](const Error& error) { on_coordinator_lost(error); }}),
      deadline_(context.loop) {
  if (context.rank == 0)
    coordinator_ =
        std::make_unique<Coordinator>(context, std::bind_front(&Platform::on_presence, &platform));
}

void GroupMember::start() {
  const Seconds timeout = context_.options.join_timeout;
  deadline_.after(timeout, [this, timeout] {
    stop_forming(make_error(ErrorCode::timeout,
                            fmt::format("the group did not form within {:g} s", timeout.count()),
                            "check that every member was started and can reach rank 0, or raise "
                            "--join-timeout"),
                 true);
  });
  platform_.call_coordinator({});
}

void GroupMember::on_connected(std::unique_ptr<Connection> connection) {
  to_coordinator_ = std::move(connection);
  to_coordinator_->start(
      {.on_message = std::bind_front(&BroadcastReceiver::on_message, &broadcasts_),
       .on_lost = [this](const Error& error) {
         broadcasts_.flush();
         on_coordinator_lost(error);
       }});
  send(0, msg::Join{context_.rank, context_.size, context_.self});
}

void GroupMember::send(TransferId transfer, const Message& message) const {
  if (to_coordinator_) to_coordinator_->send(transfer, message);
}

void GroupMember::on_message(const Envelope& envelope) {
  if (phase_ == Phase::left) return;
  if (const auto* welcome = std::get_if<msg::Welcome>(&envelope.message)) {
    on_welcome(*welcome);
  } else if (const auto* returned = std::get_if<msg::Returned>(&envelope.message)) {
    if (returned->rank >= context_.roster.size()) fail_unexpected_message();
    context_.roster[returned->rank] = returned->peer;
  } else if (const auto* farewell = std::get_if<msg::Farewell>(&envelope.message)) {
    mark_left(farewell->error);
  } else if (const auto* warning = std::get_if<msg::Warning>(&envelope.message)) {
    context_.log(LogLevel::warning, warning->text);
  } else if (const auto* release = std::get_if<msg::BarrierRelease>(&envelope.message)) {
    if (phase_ != Phase::barrier || release->entries.size() != context_.size)
      fail_unexpected_message();
    phase_ = Phase::idle;
    platform_.on_answer(Released{release->entries});
  } else if (session_ && session_->id() == envelope.transfer) {
    session_->on_message(envelope.message);
  } else if (const auto* outcome = std::get_if<msg::Outcome>(&envelope.message);
             outcome != nullptr && envelope.transfer > transfers_) {
    missed_[envelope.transfer] = outcome->report;
  }
}

void GroupMember::on_welcome(const msg::Welcome& welcome) {
  if (phase_ != Phase::joining || welcome.roster.size() != context_.size) fail_unexpected_message();
  phase_ = Phase::idle;
  deadline_.cancel();
  context_.group = welcome.group;
  context_.roster = welcome.roster;
  transfers_ = welcome.transfers;
  platform_.on_answer(Formed{});
}

void GroupMember::on_coordinator_lost(const Error& error) {
  to_coordinator_.reset();
  if (phase_ == Phase::joining && !coordinator_ && error.code == ErrorCode::network) {
    platform_.call_coordinator(kPauseAfterHangUp);
    return;
  }
  mark_left({.code = ErrorCode::member_lost,
             .host = context_.roster.empty() ? context_.coordinator : context_.roster.front().host,
             .cause = "rank 0 was lost: " + error.cause,
             .remedy = "see what happened to it, then run again to finish"});
}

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
  if (auto missed = missed_.extract(++transfers_); missed || phase_ == Phase::left) {
    on_transfer_ended(missed ? std::move(missed.mapped()) : Report{.error = leaving_});
    return;
  }
  phase_ = Phase::transfer;
  session_ = std::make_unique<TransferSession>(
      context_, transfers_, std::move(transfer), open_io,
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
          .on_end = std::bind_front(&GroupMember::on_transfer_ended, this)});
}

void GroupMember::on_transfer_ended(Report report) {
  session_.reset();
  context_.observer.reset();
  if (phase_ == Phase::transfer) phase_ = Phase::idle;
  if (leaving_) leave(Error(*leaving_));
  report.rank = static_cast<int>(context_.rank);
  platform_.on_answer(std::move(report));
}

void GroupMember::enter_barrier(std::string entry) {
  if (phase_ == Phase::left) {
    platform_.on_answer(leaving_.value_or(Error{}));
    return;
  }
  phase_ = Phase::barrier;
  send(0, msg::BarrierEntry{std::move(entry)});
}

void GroupMember::cancel(const Error& error) {
  if (session_) {
    session_->cancel(on_host(error, context_.self.host));
  } else if (phase_ == Phase::joining || phase_ == Phase::barrier) {
    leave(error);
  }
}

void GroupMember::leave(const Error& error) {
  const Error placed = on_host(error, context_.self.host);
  if (phase_ == Phase::joining) {
    stop_forming(placed);
  } else if (phase_ == Phase::transfer && coordinator_ && session_) {
    // Nobody can go on without rank 0, so it may as well stop them in good order.
    leaving_ = placed;
    session_->cancel(placed);
  } else {
    if (coordinator_) coordinator_->membership().disband(placed);
    send(0, msg::Farewell{placed});
    mark_left(placed);
  }
}

void GroupMember::mark_left(const Error& error) {
  const Phase before = std::exchange(phase_, Phase::left);
  if (before == Phase::left) return;
  leaving_ = error;
  deadline_.cancel();
  platform_.on_left();
  to_coordinator_.reset();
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
  // Rank 0 knows who the others are.
  if (coordinator_ && (status.waits_for.empty() || status.waits_for == "other members"))
    status.waits_for = coordinator_->awaited();
  return status;
}

}  // namespace weightcast
