#include "pull/puller.h"

#include <algorithm>

#include "base/strings.h"
#include "core/parallelism.h"
#include "origin/exports.h"

namespace weightcast {
namespace {

// A kill loses the receipts of so long, and with them the use of those chunks.
constexpr Seconds kReceiptPeriod{0.2};

// A digest may have come from any of the replicas, so it holds only for all of them together.
std::string identity_of_replicas(const Puller::Setup& setup) {
  std::string identity;
  for (const Replica& replica : setup.catalog->replicas)
    identity += setup.config->origins.at(replica.source)->identity() + "\n";
  return identity;
}

// It only saves room, so it ends at the first file for which it does not work: the cache is on
// another file system, is closed to this user, or is on one that cannot share blocks.
void share_blocks_with_cache(const Puller::Setup& setup, const Manifest& manifest,
                             IoWatchdog& watchdog) try {
  const auto flushing = watchdog.flush();
  for (EntryId entry = 0; entry < manifest.size(); ++entry) {
    if (manifest[entry].size == 0) continue;
    const std::string copy =
        setup.config->via->copy_of(setup.catalog->replicas.front().pins[entry]);
    if (copy.empty()) continue;
    watchdog.heartbeat();
    const File ours = open_regular_file(join_path(setup.destination, manifest[entry].path));
    if (!ours.share_blocks_of(open_regular_file(copy))) return;
  }
} catch (const Failure&) {  // NOLINT(bugprone-empty-catch): see above
}

// With all that it borrows.
struct KeptReceipts {
  KeptReceipts(const Puller::Setup& setup, std::shared_ptr<ChunkStore> of)
      : store(std::move(of)),
        catalog(setup.catalog),
        receipts(identity_of_replicas(setup), setup.destination, store->layout,
                 catalog->replicas.front().pins) {}

  std::shared_ptr<ChunkStore> store;
  std::shared_ptr<const Catalog> catalog;
  Receipts receipts;
};

}  // namespace

Puller::Puller(const Context& context, JobRunner& jobs, ChunkScheduler& chunks, Setup setup)
    : jobs_(jobs),
      store_(chunks.store()),
      chunks_(chunks),
      setup_(std::move(setup)),
      dry_run_(store_->options.dry_run),
      silence_(context.options.peer_timeout),
      workers_(disk_workers(context.cores, store_->options)),
      fetcher_(context, jobs, store_, setup_.config, setup_.catalog, setup_.proxy, setup_.base,
               {.send = setup_.send,
                .on_fetched = [this](const Delivery& delivery) { chunks_.on_delivery(delivery); },
                .on_given_back = [this](const ChunkList& given) { chunks_.undivert(given); },
                .on_sources_changed = [this] { checker_.start_jobs(); },
                .on_error = jobs.error_handler()}),
      checker_(jobs, store_, setup_.catalog, fetcher_, workers_,
               {.holds = [this](ChunkId chunk) { return chunks_.holds(chunk); },
                .on_idle = [this] { report_if_verified(); },
                .on_error = jobs.error_handler()}),
      ticker_(context.loop) {
  // A spec's sources give digests or have no versions, so receipts would add nothing.
  if (setup_.config->catalog) return;
  const auto kept = std::make_shared<KeptReceipts>(setup_, store_);
  receipts_ = {kept, &kept->receipts};
  ticker_.every(kReceiptPeriod, [this] {
    note_receipts();
    warn_of_agent();
  });
}

ChunkFeed::Work Puller::after_opening() {
  return [store = store_, catalog = setup_.catalog, receipts = receipts_, known = known_,
          workers = workers_, agent = dry_run_ ? fetcher_.reference() : std::nullopt,
          silence = silence_](IoWatchdog& watchdog) {
    if (agent && agent->deltas)
      fetch_estimates(*agent, *store, WaitLimits::until_stopped(silence, watchdog));
    *known = find_known_digests(*store, *catalog, receipts.get(), workers, watchdog);
  };
}

void Puller::on_message(const Message& message) {
  std::visit([this](const auto& kind) { this->on(kind); }, message);
}

void Puller::on_classified(const ChunkList& expected) {
  classified_ = true;
  if (dry_run_) return;
  send_inventory(fetcher_.takes_shares() ? expected : ChunkList());
  fetcher_.add({});
  start_checks();
}

void Puller::send_inventory(const ChunkList& in_hand) const {
  ChunkList covered;
  for (ChunkId chunk = 0; !fetcher_.takes_shares() && chunk < store_->layout.chunk_count();
       ++chunk) {
    if (fetcher_.covers(chunk)) covered.push_back(chunk);
  }
  setup_.send(msg::Inventory{unite(to_runs(in_hand), to_runs(covered)), fetcher_.takes_shares()});
}

void Puller::on_resumed() {
  if (!classified_ || dry_run_ || stopped_) return;
  send_inventory(chunks_.in_hand());
  fetcher_.on_resumed();
  unreported_checks_ = checks_;
  report_if_verified();
}

void Puller::on(const msg::Share& share) {
  if (!classified_) fail_unexpected_message();
  if (stopped_) return;
  fetcher_.on_share(share.left);
  fetcher_.add(chunks_.divert(from_runs(share.chunks, store_->layout.chunk_count())));
}

void Puller::on(const msg::Release& /*release*/) {
  if (!classified_ || stopped_) return;
  const ChunkList chunks = chunks_.diverted();
  fetcher_.remove(chunks);
  chunks_.undivert(chunks);
}

void Puller::on(const msg::Check& check) {
  for (const EntryId entry : from_runs(check.entries, store_->layout.manifest().size()))
    unstarted_checks_.push_back(entry);
  if (classified_ && !stopped_) start_checks();
}

void Puller::start_checks() {
  if (unstarted_checks_.empty()) return;
  for (const EntryId entry : std::exchange(unstarted_checks_, {})) {
    unreported_checks_.insert(entry);
    // A comparison is asked for again when its reference has been lost.
    const bool is_hashed = setup_.catalog->hashes[entry].kind != StatedHash::Kind::none;
    if ((checks_.insert(entry).second || !is_hashed) && !known_->proven.contains(entry))
      checker_.check(entry);
  }
  report_if_verified();
}

void Puller::on_held(const ChunkList& chunks) {
  fetcher_.remove(chunks);
  if (dry_run_ || stopped_) return;
  checker_.on_held(chunks);
  if (receipts_)
    std::ranges::copy_if(chunks, std::back_inserter(unnoted_),
                         [&](ChunkId chunk) { return !known_->on_record.contains(chunk); });
}

void Puller::on_assembled() {
  assembled_ = true;
  warn_of_agent();
  report_if_verified();
}

void Puller::report_if_verified() {
  if (!assembled_ || dry_run_ || stopped_ || !checker_.idle()) return;
  const std::set<EntryId> passed = std::exchange(unreported_checks_, {});
  setup_.send(
      msg::Verified{store_->digests.fingerprint(), to_runs({passed.begin(), passed.end()})});
}

void Puller::warn_of_agent() const {
  if (!setup_.config->via) return;
  if (const auto warning = setup_.config->via->take_warning()) setup_.send(msg::Warning{*warning});
}

void Puller::note_receipts() {
  if (unnoted_.empty() || std::exchange(noting_, true)) return;
  jobs_.run([this, store = store_, receipts = receipts_,
             chunks = std::exchange(unnoted_, {})](IoWatchdog&) {
    receipts->note(chunks, store->digests);
    return [this] { noting_ = false; };
  });
}

void Puller::describe(MemberStatus& status) const {
  if (status.phase != "transferring" || status.waits_for == "its disk") return;
  if (std::string origin = fetcher_.waits_for(); !origin.empty())
    status.waits_for = std::move(origin);
}

void Puller::stop() {
  stopped_ = true;
  ticker_.cancel();
  fetcher_.stop();
}

ChunkFeed::Work Puller::after_publishing() {
  return [store = store_, receipts = dry_run_ ? nullptr : receipts_,
          setup = setup_](IoWatchdog& watchdog) {
    if (receipts) receipts->complete(store->digests);
    if (setup.config->via) share_blocks_with_cache(setup, store->layout.manifest(), watchdog);
  };
}

ChunkFeed::Work Puller::before_closing(bool keep) {
  return [store = store_, receipts = dry_run_ ? nullptr : receipts_, keep,
          chunks = std::exchange(unnoted_, {})](IoWatchdog&) {
    if (receipts && keep) receipts->note(chunks, store->digests);
    if (receipts && !keep) receipts->discard();
  };
}

}  // namespace weightcast
