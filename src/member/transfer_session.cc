#include "member/transfer_session.h"

#include "base/fail.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

using Reach = msg::Failed::Reach;

// Longer than the coordinator itself waits for the members to stop.
constexpr Seconds kTimeToAnswer{5};
// Every member gets every member's list of changes, in one message.
constexpr std::size_t kChangeBytesInAll = 4 << 20;

Reach reach_of(const Error& error) {
  switch (error.code) {
    case ErrorCode::destination:
      return Reach::destination;
    case ErrorCode::usage:
    case ErrorCode::source:
    case ErrorCode::source_changed:
    case ErrorCode::limit:
      return Reach::job;
    default:
      return Reach::member;
  }
}

}  // namespace

TransferSession::TransferSession(const Context& context, TransferId id, std::uint64_t session,
                                 Transfer transfer, const OpenIo& open_io, Handlers handlers)
    : context_(context),
      id_(id),
      transfer_(std::move(transfer)),
      handlers_(std::move(handlers)),
      jobs_(context, [this](const Error& error) { on_error(error); }),
      io_(open_io(id, jobs_, send_)),
      setup_(context, jobs_, *io_, id, session, transfer_, send_),
      record_{.session = session},
      ticker_(context.loop),
      deadline_(context.loop) {
  send(msg::Calling{});
}

void TransferSession::send(const Message& message) const {
  if (!suspended_ && !restarts_) handlers_.send(message);
}

template <class Other>
void TransferSession::on(const Other& message) {
  if constexpr (requires { setup_.on(message); }) {
    setup_.on(message);
  } else if (feed_) {
    if constexpr (std::is_same_v<Other, msg::Check>)
      record_.checks = unite(record_.checks, message.entries);
    feed_->on_message(message);
  } else if (!std::is_same_v<Other, msg::PassEnded>) {  // which may be meant for an earlier process
    fail_unexpected_message();
  }
}

void TransferSession::on_message(const Message& message) {
  const bool is_always_obeyed =
      is_one_of<msg::Stop, msg::Outcome, msg::Overall, msg::WantPlan, msg::Resumed>(message);
  if ((phase_ >= Phase::failed || suspended_) && !is_always_obeyed) return;
  try {
    if (plan_.take(message)) return;
    std::visit([this](const auto& alternative) { this->on(alternative); }, message);
  } catch (const Failure& failure) {
    on_error(failure.error());
  }
}

// ---- After a takeover ----

msg::Resume TransferSession::suspend() {
  suspended_ = true;
  // What has come so far may be the first half of a manifest.
  if (!chunks_) plan_ = PlanReader(transfer_);
  msg::Resume resume = record_;
  if (restarts_) return {};
  if (sealed_) resume.sealed_owners = unite(resume.sealed_owners, {{context_.rank, 1}});
  resume.elapsed = context_.loop.now() - began_;
  return resume;
}

void TransferSession::on(const msg::WantPlan& /*order*/) {
  std::ranges::for_each(plan_.messages(), handlers_.send);
}

void TransferSession::on(const msg::Resumed& resumed) {
  if (!std::exchange(suspended_, false) || outcome_) return;
  if (!resumed.restart) {
    say_all_again();
    return;
  }
  restarts_ = true;
  stop(true);
  end_if_ready();
}

void TransferSession::say_all_again() {
  if (published_) send(*published_);
  if (failure_) send(*failure_);
  if (sealed_) send(msg::Sealed{});
  if (fallback_) send(*fallback_);
  if (feed_ && !failure_ && phase_ < Phase::stop) feed_->on_resumed();
  if (chunks_ && phase_ < Phase::stop) send_update();
}

// ---- The transfer ----

void TransferSession::on(const msg::Start& start) {
  const bool writes = start.writes && !failure_;
  record_.writes = record_.writes || start.writes;
  if (writes) setup_.require_idle();
  if ((start.serves_own && !setup_.source) ||
      (writes &&
       (!setup_.destination || published_ || (phase_ != Phase::setup && phase_ != Phase::serve)))) {
    fail_unexpected_message();
  }
  if (!writes && !start.serves_own) return;
  if (!chunks_) open_chunks(start);
  Store::Orders& orders = plan_.orders;
  orders.start = start;
  orders.start.writes = writes;
  if (!feed_)
    feed_ = io_->open_feed(orders.start, orders.preamble.base, setup_.destination.value_or(""),
                           plan_.catalog, *chunks_);
  if (phase_ == Phase::setup) phase_ = Phase::serve;
  if (!writes) return;
  phase_ = Phase::receive;
  chunks_->assemble(io_->store(), std::move(orders), feed_.get());
}

void TransferSession::open_chunks(const msg::Start& start) {
  const msg::Preamble& preamble = plan_.orders.preamble;
  const auto source = start.serves_own ? setup_.source : nullptr;
  const auto store = std::make_shared<ChunkStore>(
      Layout(std::exchange(plan_.manifest, {}), start.granularity, preamble.cuts), source,
      from_runs(start.lost, source ? source->listing().size() : 0), transfer_.options,
      preamble.base ? io_->store()->base() : nullptr);
  store->own.preload(std::exchange(setup_.hashed, {}));
  chunks_ = std::make_unique<ChunkScheduler>(context_, jobs_, io_->links(), store, preamble.plan,
                                             ChunkScheduler::Handlers{.send = send_,
                                                                      .on_sealed =
                                                                          [this] {
                                                                            sealed_ = true;
                                                                            send(msg::Sealed{});
                                                                          },
                                                                      .on_assembled =
                                                                          [this] {
                                                                            phase_ =
                                                                                Phase::await_seal;
                                                                            if (feed_)
                                                                              feed_->on_assembled();
                                                                            publish_if_sealed();
                                                                          }});
  record_.plan = preamble.plan;
  if (source) chunks_->seal_when_read();
  ticker_.every(kHeartbeatPeriod, [this] { send_update(); });
}

void TransferSession::send_update() {
  send(msg::Update{counters(), chunks_->take_heartbeat()});
  if (const auto news = io_->take_fallback()) send(fallback_.emplace(*news));
}

msg::Counters TransferSession::counters() const {
  msg::Counters counters = chunks_ ? chunks_->counters() : msg::Counters{};
  io_->add_to(counters);
  counters.waited = jobs_.waited();
  return counters;
}

void TransferSession::on(const msg::Reroute& reroute) {
  record_.placement = reroute.placement;
  if (chunks_) chunks_->set_routes(reroute);
}

void TransferSession::on(const msg::Sealed& sealed) {
  record_.seal = sealed;
  publish_if_sealed();
}

void TransferSession::publish_if_sealed() {
  if (!record_.seal || phase_ != Phase::await_seal) return;
  publish([store = chunks_->store(), room = kChangeBytesInAll / context_.size,
           content = record_.seal->content,
           afterwards = feed_ ? feed_->after_publishing() : nullptr](Store&, IoWatchdog& watchdog) {
    if (content && *content != store->digests.fingerprint()) throw Failure(divergence_error());
    msg::Published published = store->sink().publish(room, watchdog);
    if (afterwards) afterwards(watchdog);
    return published;
  });
}

void TransferSession::on(const msg::Confirm& confirm) {
  // A writer that is restarted publishes again, and this member may still be confirming.
  if (failure_ || phase_ == Phase::publish) return;
  record_.confirms = true;
  setup_.require_idle();
  if (!setup_.destination || (phase_ != Phase::setup && phase_ != Phase::serve))
    fail_unexpected_message();
  publish([confirm](Store& store, IoWatchdog& watchdog) {
    store.confirm(confirm, watchdog);
    return msg::Published{};
  });
}

void TransferSession::publish(std::function<msg::Published(Store&, IoWatchdog&)> make_visible) {
  phase_ = Phase::publish;
  jobs_.run(
      [this, store = io_->store(), make_visible = std::move(make_visible)](IoWatchdog& watchdog) {
        msg::Published published = make_visible(*store, watchdog);
        return [this, published = std::move(published), untidy = store->commit(watchdog)] {
          if (untidy && untidy->code != ErrorCode::cancelled)
            send(msg::Warning{"an old staging area is left: " + untidy->message()});
          published_ = published;
          if (phase_ == Phase::publish) phase_ = Phase::serve;
          send(published);
        };
      });
}

void TransferSession::on_error(const Error& error) {
  // The coordinator waits for the Begin of every member that can still serve.
  const Reach reach =
      std::max(reach_of(error), setup_.has_begun() ? Reach::destination : Reach::member);
  if (phase_ >= Phase::failed || (failure_ && failure_->reach >= reach)) return;
  failure_ = {reach, on_host(error, context_.self.host)};
  if (jobs_.stuck()) failure_->error.path = setup_.path_in_use();
  send(*failure_);
  if (feed_) feed_->stop();
  if (reach == Reach::destination) {
    if (phase_ != Phase::setup) phase_ = Phase::serve;
    if (chunks_) chunks_->give_up_destination();
    return;
  }
  phase_ = Phase::failed;
  jobs_.stop();
  chunks_ ? chunks_->stop() : io_->links().stop_serving();
}

void TransferSession::describe(MemberStatus& status) const {
  if (failure_) status.error = failure_->error;
  if (phase_ >= Phase::stop) {
    status.phase = "stopping";
  } else if (!chunks_) {
    status.phase = published_ ? "serving" : "negotiating";
    status.waits_for = jobs_.busy() ? "its disk" : "other members";
  } else if (phase_ == Phase::await_seal || phase_ == Phase::publish) {
    status.phase = "publishing";
    status.bytes = status.bytes_done = chunks_->store()->layout.manifest().bytes();
    status.waits_for = phase_ == Phase::publish ? "its disk" : "the sources' seals";
  } else {
    chunks_->describe(status);
  }
  io_->describe(status);
  if (feed_ && (status.phase == "transferring" || status.phase == "serving"))
    feed_->describe(status);
}

void TransferSession::cancel(const Error& error) {
  if (outcome_) return;
  handlers_.send(msg::Failed{.reach = Reach::job, .error = error});
  deadline_.after(kTimeToAnswer, [this, error] { handlers_.on_unanswered(error); });
}

void TransferSession::abandon(const Error& error) {
  if (!outcome_) alone_ = true;
  const Manifest& manifest = chunks_ ? chunks_->store()->layout.manifest() : plan_.manifest;
  end_with({.files = manifest.files(),
            .bytes = manifest.bytes(),
            .dry_run = transfer_.options.dry_run,
            .bench_mode = transfer_.options.bench_mode,
            .nodes = {{.rank = static_cast<int>(context_.rank), .host = context_.self.host}},
            .error = error});
}

void TransferSession::end_with(Report report) {
  if (outcome_) return;
  outcome_ = std::move(report);
  if (std::exchange(restarts_, false) && phase_ == Phase::done) phase_ = Phase::await_outcome;
  deadline_.cancel();
  stop(true);
  end_if_ready();
}

void TransferSession::on(const msg::Stop& order) {
  record_.stop = order;
  if (std::exchange(restarts_, false) && phase_ == Phase::done) {
    deadline_.cancel();
    phase_ = Phase::await_outcome;
  }
  if (std::exchange(suspended_, false)) say_all_again();
  if (phase_ == Phase::await_outcome) send(msg::Stopped{counters(), setup_.has_nccl});
  stop(order.keep_staging);
}

// Jobs first come to rest, so that nothing writes to a staging area that has been let go of.
void TransferSession::stop(bool keep_staging) {
  if (phase_ >= Phase::stop) return;
  phase_ = Phase::stop;
  jobs_.stop();
  ticker_.cancel();
  if (feed_) feed_->stop();
  chunks_ ? chunks_->stop() : io_->links().stop_serving();
  jobs_.when_idle([this, keep_staging] {
    if (!jobs_.stuck()) {
      jobs_.run(
          [store = io_->store(), keep = keep_staging && !published_,
           before = feed_ ? feed_->before_closing(keep_staging) : nullptr](IoWatchdog& watchdog) {
            if (before) before(watchdog);
            store->close(keep, watchdog);
            return JobRunner::Then();
          });
    }
    jobs_.when_idle([this] {
      phase_ = Phase::await_outcome;
      if (const auto news = io_->take_fallback()) send(*news);
      send(msg::Stopped{counters(), setup_.has_nccl});
      end_if_ready();
    });
  });
}

void TransferSession::end_if_ready() {
  if (phase_ != Phase::await_outcome) return;
  // Another session would share its files with the jobs that are stuck.
  if (restarts_ && jobs_.stuck()) {
    restarts_ = false;
    record_ = {};
    failure_ = {Reach::member,
                on_host(stuck_disk_error(context_.options.peer_timeout), context_.self.host)};
    send(*failure_);
  } else if (restarts_) {
    phase_ = Phase::done;
    deadline_.after({}, [on_restart = handlers_.on_restart] { on_restart(); });
  }
  if (!outcome_) return;
  phase_ = Phase::done;
  Report report = std::move(*outcome_);
  // Only now have the other members' staging areas left the folders that we made.
  const bool rehearsed = transfer_.options.bench_mode != BenchMode::none;
  if (setup_.destination && (!published_ || rehearsed) && !jobs_.stuck()) {
    jobs_.run([store = io_->store()](IoWatchdog&) {
      store->undo_mark();
      return JobRunner::Then();
    });
  }
  // Only now are the members that share our disk done with their base.
  if (published_ && !transfer_.options.link.empty() && !jobs_.stuck()) {
    jobs_.run([this, store = io_->store(), post = jobs_.poster()](IoWatchdog& watchdog) {
      store->retire_versions(watchdog, [&](std::string text) {
        post([this, text = std::move(text)] { context_.log(LogLevel::warning, text); });
      });
      return JobRunner::Then();
    });
  }
  if (alone_) {
    NodeReport& self = report.nodes.front();
    self.state = published_ ? NodeState::complete : NodeState::stopped;
    report.seconds = self.seconds = context_.loop.now() - began_;
    counters().copy_to(self);
  }
  jobs_.when_idle([this, report = std::move(report)] {
    deadline_.after({}, [on_end = handlers_.on_end, report] { on_end(report); });
  });
}

}  // namespace weightcast
