#include "engine/participant.h"

#include <algorithm>

#include "base/fail.h"
#include "engine/destination.h"
#include "origin/replicas.h"
#include "store/link.h"
#include "store/publish.h"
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

Participant::Participant(const Context& context, TransferId id, Transfer transfer,
                         std::shared_ptr<const Commission> commission, Handlers handlers)
    : context_(context),
      id_(id),
      transfer_(std::move(transfer)),
      commission_(std::move(commission)),
      transports_(commission_ && commission_->transports
                      ? commission_->transports
                      : Transports::of(transfer_.options, context.options.peer_timeout)),
      handlers_(std::move(handlers)),
      background_(context, [this](const Error& error) { on_error(error); }),
      preparation_(context, background_, id, transfer_, commission_, handlers_.send),
      ticker_(context.loop),
      deadline_(context.loop),
      scope_(context.loop) {
  if (commission_) scout_.emplace(context, background_, commission_, handlers_.send);
  preparation_.begin(transports_);
}

Participant::~Participant() { background_.stop(); }

void Participant::on_message(const Message& message) {
  const bool is_ending = std::holds_alternative<msg::Stop>(message) ||
                         std::holds_alternative<msg::Outcome>(message) ||
                         std::holds_alternative<msg::Overall>(message);
  if (background_.stopped() && !is_ending) return;
  try {
    std::visit([this](const auto& alternative) { this->on(alternative); }, message);
  } catch (const Failure& failure) {
    on_error(failure.error());
  }
}

void Participant::accept(const Introduction& introduction, Socket socket) {
  if (introduction.purpose == Purpose::origin) {
    if (scout_) scout_->serve(std::move(socket));
  } else if (exchange_) {
    exchange_->accept(introduction, std::move(socket));
  } else if (!background_.stopped()) {
    early_callers_.emplace_back(introduction, std::move(socket));
  }
}

void Participant::on(const msg::List& /*order*/) {
  scout_ ? scout_->list(transfer_.options) : preparation_.list();
}

void Participant::on(const msg::Mark& order) {
  if (scout_) scout_->stand_down();
  preparation_.mark(order);
}

void Participant::on(const msg::Entries& entries) {
  if (commission_) {
    catalog_reader_.take(entries);
  } else {
    unpack_entries(entries.page, [&](Entry entry) {
      if (skips_reading(transfer_.options.bench_mode)) entry.hole_bytes = 0;
      manifest_.append(std::move(entry));
    });
  }
}

void Participant::on(const msg::Pins& pins) {
  auto catalog = catalog_reader_.take(pins);
  if (!catalog) return;
  if (!commission_ || exchange_ ||
      (commission_->catalog && commission_->catalog->manifest.size() != catalog->manifest.size()))
    fail_unexpected_message();
  manifest_ = std::exchange(catalog->manifest, {});
  reached_.insert(catalog->reached);
  // Each peer of a transfer spec has sources of its own.
  catalog_ = commission_->catalog ? commission_->catalog
                                  : std::make_shared<const Catalog>(std::move(*catalog));
}

Puller& Participant::puller() {
  if (!puller_) fail_unexpected_message();
  return *puller_;
}

Pass& Participant::pass() {
  if (!pass_) fail_unexpected_message();
  return *pass_;
}

void Participant::on(const msg::Start& start) {
  const Preparation::Result& prepared = preparation_.result();
  const auto source = start.serves_own ? prepared.source : nullptr;
  const bool writes = start.writes && !failed_;
  const bool can_write = prepared.site && (prepared.site->marked() || transfer_.options.dry_run);
  if ((writes && (!can_write || std::exchange(writing_, true))) || (start.serves_own && !source)) {
    fail_unexpected_message();
  }
  if (!exchange_ && (writes || source)) open_exchange(start, source);
  if (start.collective && exchange_ && !pass_) {
    pass_ = std::make_unique<Pass>(context_, background_, depot_, *exchange_, handlers_.send);
    pass_->begin(writes);
  }
  if (!writes) return;
  if (commission_) {
    if (!catalog_) fail_unexpected_message();
    puller_ = std::make_unique<Puller>(
        context_, background_, depot_, *exchange_,
        Puller::Setup{.commission = commission_,
                      .catalog = catalog_,
                      .proxy = start.proxy
                                   ? make_proxy_origin(context_, id_, *start.proxy, transports_)
                                   : nullptr,
                      .destination = prepared.site->path(),
                      .send = handlers_.send,
                      .on_error = [this](const Error& error) { on_error(error); }});
  }
  exchange_->assemble(
      prepared.site,
      policy_for(start, *depot_, prepared, catalog_.get(), reached_, context_.options.peer_timeout),
      puller_ ? puller_->companion() : Exchange::Companion{});
}

void Participant::open_exchange(const msg::Start& start, const std::shared_ptr<Source>& source) {
  const auto lost = from_runs(start.lost, source ? source->listing().size() : 0);
  depot_ =
      std::make_shared<Depot>(Layout(std::exchange(manifest_, {}), start.granularity, start.cuts),
                              source, lost, transfer_.options, transports_);
  depot_->own.preload(preparation_.take_hashed());
  exchange_ = std::make_unique<Exchange>(
      context_, background_, depot_, id_,
      Exchange::Handlers{.on_sealed = [this] { handlers_.send(msg::Sealed{}); },
                         .on_assembled =
                             [this] {
                               assembled_ = true;
                               if (puller_) puller_->on_assembled();
                               publish_if_ready();
                             },
                         .on_error = [this](const Error& error) { on_error(error); }});
  if (source) exchange_->seal_when_read();
  for (auto& [introduction, socket] : std::exchange(early_callers_, {})) {
    exchange_->accept(introduction, std::move(socket));
  }
  ticker_.every(kPulsePeriod, [this] {
    handlers_.send(msg::Update{counters(), exchange_->take_pulse()});
    tell_of_fallback();
  });
}

void Participant::tell_of_fallback() const {
  if (const auto news = transports_->ledger.take_news()) handlers_.send(*news);
}

void Participant::on(const msg::Reroute& reroute) {
  if (exchange_) exchange_->set_routes(reroute.routes);
}

void Participant::on(const msg::Sealed& sealed) {
  seal_ = sealed;
  publish_if_ready();
}

void Participant::publish_if_ready() {
  if (!seal_ || failed_ || background_.stopped() || !std::exchange(assembled_, false)) return;
  publishing_ = true;
  if (rehearses()) {
    background_.run([this, depot = depot_](Activity& activity) {
      depot->assembler().flush(activity);
      return [this] { on_published({}); };
    });
    return;
  }
  background_.run([this, depot = depot_, link = preparation_.result().link,
                   room = kChangeBytesInAll / context_.roster.size(), content = seal_->content,
                   keep_receipts = puller_ ? puller_->completion() : nullptr](Activity& activity) {
    if (content && *content != depot->digests.fingerprint()) throw Failure(divergence_error());
    Publication done = publish(depot->assembler(), room, activity);
    if (keep_receipts) keep_receipts();
    const std::optional<Error> untidy = link_and_tidy(depot->assembler(), link, activity);
    return [this, done = std::move(done), untidy] {
      if (untidy && untidy->code != ErrorCode::cancelled) {
        handlers_.send(msg::Warning{"an old staging area is left: " + untidy->message()});
      }
      on_published({done.files_written, done.files_removed, done.changes});
    };
  });
}

void Participant::on(const msg::Confirm& confirm) {
  const auto site = preparation_.result().site;
  if (failed_) return;
  if (!site) fail_unexpected_message();
  background_.run([this, site, confirm, link = preparation_.result().link,
                   sync = transfer_.options.sync,
                   dry_run = transfer_.options.dry_run || rehearses(),
                   patience = context_.options.peer_timeout](Activity& activity) {
    if (!dry_run) site->confirm(confirm.witnesses, patience, activity);
    if (site->marked()) site->area().discard(activity);
    if (!dry_run) point_link(link, *site, sync);
    return [this] { on_published({}); };
  });
}

void Participant::on_published(msg::Published published) {
  published_ = true;
  handlers_.send(std::move(published));
}

void Participant::describe(MemberStatus& status) const {
  status.error = error_;
  status.transport = to_string(transports_->ledger.carried());
  if (winding_down_) {
    status.phase = "stopping";
  } else if (writing_ && !published_ && !failed_ && (assembled_ || publishing_)) {
    status.phase = "publishing";
    status.bytes = status.bytes_done = depot_->layout.manifest().bytes();
    status.waits_for = publishing_ ? "its disk" : "the sources' seals";
  } else if (exchange_) {
    exchange_->describe(status);
    if (puller_) puller_->describe(status);
    if (pass_) pass_->describe(status);
  } else if (scout_ && scout_->listing()) {
    status.phase = "negotiating";
    status.waits_for = "the listing of " + commission_->terms.front();
  } else {
    status.phase = published_ ? "serving" : "negotiating";
    status.waits_for = background_.busy() ? "its disk" : "other members";
  }
}

void Participant::on_error(const Error& error) {
  if (background_.stopped()) return;
  const Reach reach = reach_of(error);
  if (failed_ >= reach) return;
  failed_ = reach;
  Error placed = on_host(error, context_.membership.host);
  if (background_.stuck()) placed.path = preparation_.path_in_use();
  error_ = placed;
  handlers_.send(msg::Failed{.reach = reach, .error = placed});
  stop_fetching();
  if (reach == Reach::destination) return;
  background_.stop();
  if (exchange_) exchange_->stop();
}

void Participant::stop_fetching() {
  if (puller_) puller_->stop();
  if (pass_) pass_->stop();
  if (exchange_) exchange_->give_up_destination();
}

msg::Counters Participant::counters() const {
  msg::Counters counters = exchange_ ? exchange_->counters() : msg::Counters{};
  for (std::uint64_t* count : {&counters.received, &counters.sent})
    *count += scout_ ? scout_->bytes_served() : 0;
  counters.carried = transports_->ledger.carried();
  counters.waited = background_.waited();
  return counters;
}

void Participant::cancel(const Error& error) {
  handlers_.send(msg::Failed{.reach = Reach::job, .error = error});
  deadline_.after(kTimeToAnswer, [this, error] {
    if (!outcome_) handlers_.on_unanswered(error);
  });
}

void Participant::abandon(const Error& error) {
  if (!outcome_ && !abandoned_) abandoned_ = error;
  wind_down(true);
  end_if_ready();
}

void Participant::on(const msg::Stop& stop) { wind_down(stop.keep_staging); }

void Participant::on(const msg::Outcome& outcome) {
  outcome_ = outcome.report;
  wind_down(true);
  end_if_ready();
}

// Jobs first come to rest, so that nothing writes to a staging area that has been let go of.
void Participant::wind_down(bool keep_staging) {
  if (std::exchange(winding_down_, true)) return;
  background_.stop();
  ticker_.cancel();
  early_callers_.clear();
  stop_fetching();
  if (exchange_) exchange_->stop();
  background_.when_idle([this, keep_staging] {
    const auto site = preparation_.result().site;
    if (site && site->marked() && !background_.stuck()) {
      background_.run([site, keep = keep_staging && !published_ && !rehearses(),
                       settle_receipts =
                           puller_ ? puller_->closing(keep_staging) : nullptr](Activity& activity) {
        if (settle_receipts) settle_receipts();
        keep ? site->area().release(activity) : site->area().discard(activity);
        return Background::Then();
      });
    }
    background_.when_idle([this] { on_tidied(); });
  });
}

void Participant::on_tidied() {
  tidied_ = true;
  tell_of_fallback();
  handlers_.send(msg::Stopped{counters(), preparation_.result().has_nccl});
  end_if_ready();
}

void Participant::end_if_ready() {
  if (!tidied_ || (!outcome_ && !abandoned_) || std::exchange(ending_, true)) return;
  // Only now have the other members' staging areas left the folders that we made.
  if (const auto site = preparation_.result().site;
      site && (!published_ || rehearses()) && !background_.stuck()) {
    background_.run([site](Activity&) {
      site->remove_empty_parents();
      return Background::Then();
    });
  }
  background_.when_idle([this] {
    scope_.post([this] {
      Report report = outcome_ ? std::move(*outcome_) : report_alone(abandoned_.value_or(Error{}));
      report.rank = static_cast<int>(context_.rank());
      const auto on_end = handlers_.on_end;
      on_end(std::move(report));
    });
  });
}

Report Participant::report_alone(const Error& error) const {
  NodeReport self{.rank = static_cast<int>(context_.rank()),
                  .host = context_.membership.host,
                  .state = published_ ? NodeState::complete : NodeState::stopped,
                  .seconds = Clock::now() - began_};
  counters().copy_to(self);
  return {.files = depot_ ? depot_->layout.manifest().files() : 0,
          .bytes = depot_ ? depot_->layout.manifest().bytes() : 0,
          .seconds = self.seconds,
          .dry_run = transfer_.options.dry_run,
          .bench_mode = transfer_.options.bench_mode,
          .nodes = {self},
          .error = error};
}

}  // namespace weightcast
