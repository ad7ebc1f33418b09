#include "member/transfer_session.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/destination.h"
#include "files/link.h"
#include "files/publish.h"
#include "origin/replicas.h"
#include "wire/entry_pages.h"

namespace weightcast {
namespace {

using Reach = msg::Failed::Reach;

// Longer than rank 0 itself waits for the members to stop.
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

TransferSession::TransferSession(const Context& context, TransferId id, Transfer transfer,
                                 std::shared_ptr<const PullConfig> config, Handlers handlers)
    : context_(context),
      id_(id),
      transfer_(std::move(transfer)),
      config_(std::move(config)),
      transports_(config_ && config_->transports
                      ? config_->transports
                      : Transports::of(transfer_.options, context.options.peer_timeout)),
      handlers_(std::move(handlers)),
      jobs_(context, [this](const Error& error) { on_error(error); }),
      preparation_(context, jobs_, id, transfer_, config_, handlers_.send),
      ticker_(context.loop),
      deadline_(context.loop),
      scope_(context.loop) {
  if (config_) lister_.emplace(context, jobs_, config_, handlers_.send);
  preparation_.begin(transports_);
}

TransferSession::~TransferSession() { jobs_.stop(); }

void TransferSession::on_message(const Message& message) {
  const bool is_ending = std::holds_alternative<msg::Stop>(message) ||
                         std::holds_alternative<msg::Outcome>(message) ||
                         std::holds_alternative<msg::Overall>(message);
  if (jobs_.stopped() && !is_ending) return;
  try {
    std::visit([this](const auto& alternative) { this->on(alternative); }, message);
  } catch (const Failure& failure) {
    on_error(failure.error());
  }
}

void TransferSession::accept(const Introduction& introduction, Socket socket) {
  if (introduction.purpose == Purpose::origin) {
    if (lister_) lister_->serve(std::move(socket));
  } else if (chunks_) {
    chunks_->accept(introduction, std::move(socket));
  } else if (!jobs_.stopped()) {
    early_callers_.emplace_back(introduction, std::move(socket));
  }
}

void TransferSession::on(const msg::List& /*order*/) {
  lister_ ? lister_->list(transfer_.options) : preparation_.list();
}

void TransferSession::on(const msg::Mark& order) {
  if (lister_) lister_->stand_down();
  preparation_.mark(order);
}

void TransferSession::on(const msg::Entries& entries) {
  if (config_) {
    catalog_reader_.take(entries);
  } else {
    unpack_entries(entries.page, [&](Entry entry) {
      if (skips_reading(transfer_.options.bench_mode)) entry.hole_bytes = 0;
      manifest_.append(std::move(entry));
    });
  }
}

void TransferSession::on(const msg::Pins& pins) {
  auto catalog = catalog_reader_.take(pins);
  if (!catalog) return;
  if (!config_ || chunks_ ||
      (config_->catalog && config_->catalog->manifest.size() != catalog->manifest.size()))
    fail_unexpected_message();
  manifest_ = std::exchange(catalog->manifest, {});
  reached_.insert(catalog->reached);
  // Each peer of a transfer spec has sources of its own.
  catalog_ =
      config_->catalog ? config_->catalog : std::make_shared<const Catalog>(std::move(*catalog));
}

Puller& TransferSession::puller() {
  if (!puller_) fail_unexpected_message();
  return *puller_;
}

NcclTransfer& TransferSession::pass() {
  if (!pass_) fail_unexpected_message();
  return *pass_;
}

void TransferSession::on(const msg::Start& start) {
  const Preparation::Result& prepared = preparation_.result();
  const auto source = start.serves_own ? prepared.source : nullptr;
  const bool writes = start.writes && !failed_;
  const bool can_write =
      prepared.destination && (prepared.destination->marked() || transfer_.options.dry_run);
  if ((writes && (!can_write || std::exchange(writing_, true))) || (start.serves_own && !source)) {
    fail_unexpected_message();
  }
  if (!chunks_ && (writes || source)) open_scheduler(start, source);
  if (start.collective && chunks_ && !pass_) {
    pass_ = std::make_unique<NcclTransfer>(context_, jobs_, store_, *chunks_, handlers_.send);
    pass_->begin(writes);
  }
  if (!writes) return;
  if (config_) {
    if (!catalog_) fail_unexpected_message();
    puller_ = std::make_unique<Puller>(
        context_, jobs_, store_, *chunks_,
        Puller::Setup{.config = config_,
                      .catalog = catalog_,
                      .proxy = start.proxy
                                   ? make_proxy_origin(context_, id_, *start.proxy, transports_)
                                   : nullptr,
                      .destination = prepared.destination->path(),
                      .send = handlers_.send,
                      .on_error = [this](const Error& error) { on_error(error); }});
  }
  chunks_->assemble(
      prepared.destination,
      policy_for(start, *store_, prepared, catalog_.get(), reached_, context_.options.peer_timeout),
      puller_ ? puller_->companion() : ChunkScheduler::Companion{});
}

void TransferSession::open_scheduler(const msg::Start& start,
                                     const std::shared_ptr<Source>& source) {
  const auto lost = from_runs(start.lost, source ? source->listing().size() : 0);
  store_ = std::make_shared<ChunkStore>(
      Layout(std::exchange(manifest_, {}), start.granularity, start.cuts), source, lost,
      transfer_.options, transports_);
  store_->own.preload(preparation_.take_hashed());
  chunks_ = std::make_unique<ChunkScheduler>(
      context_, jobs_, store_, id_,
      ChunkScheduler::Handlers{.on_sealed = [this] { handlers_.send(msg::Sealed{}); },
                               .on_assembled =
                                   [this] {
                                     assembled_ = true;
                                     if (puller_) puller_->on_assembled();
                                     publish_if_ready();
                                   },
                               .on_error = [this](const Error& error) { on_error(error); }});
  if (source) chunks_->seal_when_read();
  for (auto& [introduction, socket] : std::exchange(early_callers_, {})) {
    chunks_->accept(introduction, std::move(socket));
  }
  ticker_.every(kHeartbeatPeriod, [this] {
    handlers_.send(msg::Update{counters(), chunks_->take_heartbeat()});
    tell_of_fallback();
  });
}

void TransferSession::tell_of_fallback() const {
  if (const auto news = transports_->stats.take_news()) handlers_.send(*news);
}

void TransferSession::on(const msg::Reroute& reroute) {
  if (chunks_) chunks_->set_routes(reroute.routes);
}

void TransferSession::on(const msg::Sealed& sealed) {
  seal_ = sealed;
  publish_if_ready();
}

void TransferSession::publish_if_ready() {
  if (!seal_ || failed_ || jobs_.stopped() || !std::exchange(assembled_, false)) return;
  publishing_ = true;
  if (rehearses()) {
    jobs_.run([this, store = store_](IoWatchdog& watchdog) {
      store->sink().flush(watchdog);
      return [this] { on_published({}); };
    });
    return;
  }
  jobs_.run([this, store = store_, link = preparation_.result().link,
             room = kChangeBytesInAll / context_.roster.size(), content = seal_->content,
             keep_receipts = puller_ ? puller_->completion() : nullptr](IoWatchdog& watchdog) {
    if (content && *content != store->digests.fingerprint()) throw Failure(divergence_error());
    Publication done = publish(store->sink(), room, watchdog);
    if (keep_receipts) keep_receipts();
    const std::optional<Error> untidy = link_and_tidy(store->sink(), link, watchdog);
    return [this, done = std::move(done), untidy] {
      if (untidy && untidy->code != ErrorCode::cancelled) {
        handlers_.send(msg::Warning{"an old staging area is left: " + untidy->message()});
      }
      on_published({done.files_written, done.files_removed, done.changes});
    };
  });
}

void TransferSession::on(const msg::Confirm& confirm) {
  const auto destination = preparation_.result().destination;
  if (failed_) return;
  if (!destination) fail_unexpected_message();
  jobs_.run([this, destination, confirm, link = preparation_.result().link,
             sync = transfer_.options.sync, dry_run = transfer_.options.dry_run || rehearses(),
             wait = context_.options.peer_timeout](IoWatchdog& watchdog) {
    if (!dry_run) destination->confirm(confirm.sentinels, wait, watchdog);
    if (destination->marked()) destination->area().discard(watchdog);
    if (!dry_run) point_link(link, *destination, sync);
    return [this] { on_published({}); };
  });
}

void TransferSession::on_published(msg::Published published) {
  published_ = true;
  handlers_.send(std::move(published));
}

void TransferSession::describe(MemberStatus& status) const {
  status.error = error_;
  status.transport = to_string(transports_->stats.carried());
  if (winding_down_) {
    status.phase = "stopping";
  } else if (writing_ && !published_ && !failed_ && (assembled_ || publishing_)) {
    status.phase = "publishing";
    status.bytes = status.bytes_done = store_->layout.manifest().bytes();
    status.waits_for = publishing_ ? "its disk" : "the sources' seals";
  } else if (chunks_) {
    chunks_->describe(status);
    if (puller_) puller_->describe(status);
    if (pass_) pass_->describe(status);
  } else if (lister_ && lister_->listing()) {
    status.phase = "negotiating";
    status.waits_for = "the listing of " + config_->terms.front();
  } else {
    status.phase = published_ ? "serving" : "negotiating";
    status.waits_for = jobs_.busy() ? "its disk" : "other members";
  }
}

void TransferSession::on_error(const Error& error) {
  if (jobs_.stopped()) return;
  const Reach reach = reach_of(error);
  if (failed_ >= reach) return;
  failed_ = reach;
  Error placed = on_host(error, context_.membership.host);
  if (jobs_.stuck()) placed.path = preparation_.path_in_use();
  error_ = placed;
  handlers_.send(msg::Failed{.reach = reach, .error = placed});
  stop_fetching();
  if (reach == Reach::destination) return;
  jobs_.stop();
  if (chunks_) chunks_->stop();
}

void TransferSession::stop_fetching() {
  if (puller_) puller_->stop();
  if (pass_) pass_->stop();
  if (chunks_) chunks_->give_up_destination();
}

msg::Counters TransferSession::counters() const {
  msg::Counters counters = chunks_ ? chunks_->counters() : msg::Counters{};
  for (std::uint64_t* count : {&counters.received, &counters.sent})
    *count += lister_ ? lister_->bytes_served() : 0;
  counters.carried = transports_->stats.carried();
  counters.waited = jobs_.waited();
  return counters;
}

void TransferSession::cancel(const Error& error) {
  handlers_.send(msg::Failed{.reach = Reach::job, .error = error});
  deadline_.after(kTimeToAnswer, [this, error] {
    if (!outcome_) handlers_.on_unanswered(error);
  });
}

void TransferSession::abandon(const Error& error) {
  if (!outcome_ && !abandoned_) abandoned_ = error;
  wind_down(true);
  end_if_ready();
}

void TransferSession::on(const msg::Stop& stop) { wind_down(stop.keep_staging); }

void TransferSession::on(const msg::Outcome& outcome) {
  outcome_ = outcome.report;
  wind_down(true);
  end_if_ready();
}

// Jobs first come to rest, so that nothing writes to a staging area that has been let go of.
void TransferSession::wind_down(bool keep_staging) {
  if (std::exchange(winding_down_, true)) return;
  jobs_.stop();
  ticker_.cancel();
  early_callers_.clear();
  stop_fetching();
  if (chunks_) chunks_->stop();
  jobs_.when_idle([this, keep_staging] {
    const auto destination = preparation_.result().destination;
    if (destination && destination->marked() && !jobs_.stuck()) {
      jobs_.run([destination, keep = keep_staging && !published_ && !rehearses(),
                 settle_receipts =
                     puller_ ? puller_->closing(keep_staging) : nullptr](IoWatchdog& watchdog) {
        if (settle_receipts) settle_receipts();
        keep ? destination->area().release(watchdog) : destination->area().discard(watchdog);
        return JobRunner::Then();
      });
    }
    jobs_.when_idle([this] { on_tidied(); });
  });
}

void TransferSession::on_tidied() {
  tidied_ = true;
  tell_of_fallback();
  handlers_.send(msg::Stopped{counters(), preparation_.result().has_nccl});
  end_if_ready();
}

void TransferSession::end_if_ready() {
  if (!tidied_ || (!outcome_ && !abandoned_) || std::exchange(ending_, true)) return;
  // Only now have the other members' staging areas left the folders that we made.
  if (const auto destination = preparation_.result().destination;
      destination && (!published_ || rehearses()) && !jobs_.stuck()) {
    jobs_.run([destination](IoWatchdog&) {
      destination->remove_empty_parents();
      return JobRunner::Then();
    });
  }
  jobs_.when_idle([this] {
    scope_.post([this] {
      Report report = outcome_ ? std::move(*outcome_) : report_alone(abandoned_.value_or(Error{}));
      report.rank = static_cast<int>(context_.rank());
      const auto on_end = handlers_.on_end;
      on_end(std::move(report));
    });
  });
}

Report TransferSession::report_alone(const Error& error) const {
  NodeReport self{.rank = static_cast<int>(context_.rank()),
                  .host = context_.membership.host,
                  .state = published_ ? NodeState::complete : NodeState::stopped,
                  .seconds = Clock::now() - began_};
  counters().copy_to(self);
  return {.files = store_ ? store_->layout.manifest().files() : 0,
          .bytes = store_ ? store_->layout.manifest().bytes() : 0,
          .seconds = self.seconds,
          .dry_run = transfer_.options.dry_run,
          .bench_mode = transfer_.options.bench_mode,
          .nodes = {self},
          .error = error};
}

}  // namespace weightcast
