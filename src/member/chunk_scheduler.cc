#include "member/chunk_scheduler.h"

#include <algorithm>

#include "core/parallelism.h"

namespace weightcast {
namespace {

std::size_t count_not_owned(const ChunkStore& store, const ChunkList& chunks) {
  return static_cast<std::size_t>(
      std::ranges::count_if(chunks, [&](ChunkId chunk) { return !store.owns(chunk); }));
}

}  // namespace

ChunkScheduler::ChunkScheduler(const Context& context, JobRunner& jobs, LinkIo& io,
                               std::shared_ptr<ChunkStore> store, std::uint64_t plan,
                               Handlers handlers)
    : context_(context),
      jobs_(jobs),
      io_(io),
      store_(std::move(store)),
      layout_(store_->layout),
      dry_run_(store_->options.dry_run),
      handlers_(std::move(handlers)),
      server_(*store_, plan,
              {.on_digests_wanted = [this](const ChunkList& chunks) { find_digests(chunks); },
               .on_digests_taken = [this] { on_digests_recorded(); },
               .on_error = jobs.error_handler()}),
      fetcher_(context, io, store_, plan,
               {.send = handlers_.send,
                .on_delivery = [this](const Delivery& delivery) { on_delivery(delivery); },
                .on_digests_recorded = [this] { on_digests_recorded(); },
                .on_error = jobs.error_handler()}),
      disk_queue_(jobs, store_, disk_workers(context.cores, store_->options),
                  {.on_hashed = [this] { on_digests_recorded(); },
                   .on_taken = std::bind_front(&ChunkScheduler::on_taken, this),
                   .on_finished = [this](std::size_t entries) { on_finished(entries); }}),
      stages_(layout_.chunk_count()),
      diverted_(layout_.chunk_count()) {
  const ChunkList own = store_->own.chunks();
  own_unread_ = own.size();
  server_.offer(Part::bytes, own);
  on_digests_recorded();
  io.serve(store_, std::bind_front(&Server::accept, &server_));
}

void ChunkScheduler::seal_when_read() {
  seal_due_ = true;
  seal_if_read();
}

void ChunkScheduler::seal_if_read() {
  if (own_unread_ > 0 || !std::exchange(seal_due_, false)) return;
  jobs_.run([this, store = store_](IoWatchdog& watchdog) {
    store->own.seal(watchdog);
    return [this] { handlers_.on_sealed(); };
  });
}

void ChunkScheduler::assemble(std::shared_ptr<SinkFactory> destination, SinkFactory::Orders orders,
                              ChunkFeed* feed) {
  assembling_ = true;
  feed_ = feed;
  shares_base_ = orders.start.shares_base;
  estimates_ = orders.preamble.base && dry_run_ && feed == nullptr;
  if (orders.preamble.base && (store_->has_base() || estimates_)) fetcher_.prefer_deltas();
  jobs_.run([this, store = store_, destination = std::move(destination), orders = std::move(orders),
             prepare = feed != nullptr ? feed->after_opening() : nullptr](IoWatchdog& watchdog) {
    store->open_sink(*destination, orders, watchdog);
    if (prepare) prepare(watchdog);
    return [this] { classify_chunks(); };
  });
}

void ChunkScheduler::set_routes(const msg::Reroute& reroute) {
  if (reroute.passes_deltas) fetcher_.prefer_deltas();
  disk_queue_.take_newest_first(reroute.placement.catches_up);
  fetcher_.set_routes(reroute.routes, reroute.placement.catches_up);
}

void ChunkScheduler::classify_chunks() {
  if (!assembling_) return;
  const Manifest& manifest = layout_.manifest();
  std::vector<EntryId> without_chunks;
  ChunkList wanted;
  chunks_left_.resize(manifest.size());
  for (EntryId entry = 0; entry < manifest.size(); ++entry) {
    if (manifest[entry].kind == EntryKind::directory) continue;
    if (store_->sink().has_in_place(entry)) {
      counters_.verified += manifest[entry].size;
      continue;
    }
    ++entries_left_;
    const Run run = layout_.chunks_of(entry);
    chunks_left_[entry] = run.count;
    if (run.count == 0) without_chunks.push_back(entry);
    append_run(wanted, run);
  }
  store_->takes_batches = true;
  const ChunkList expected = choose_sources(wanted);
  on_digests_recorded();
  if (feed_ != nullptr) feed_->on_classified(expected);
  tell_if_known();
  disk_queue_.finish(without_chunks);
  on_finished(0);
}

// Decides for each chunk where to try first.
ChunkList ChunkScheduler::choose_sources(const ChunkList& chunks) {
  // In a dry run nothing is fetched, so no further digest will come from outside the group.
  const bool digests_come = !dry_run_ || feed_ == nullptr;
  ChunkList local;
  ChunkList unverifiable;
  ChunkList missing;
  for (const ChunkId chunk : chunks) {
    const bool candidate = !estimates_ && store_->sink().candidates(chunk) > 0;
    if (store_->owns(chunk) || (candidate && store_->digests.find(chunk))) {
      stages_[chunk] = Stage::checking;
      local.push_back(chunk);
    } else if (candidate && digests_come && !awaits_delta(chunk)) {
      stages_[chunk] = Stage::unverifiable;
      unverifiable.push_back(chunk);
    } else {
      missing.push_back(chunk);
    }
  }
  undecided_ += unverifiable.size() + count_not_owned(*store_, local);
  fetcher_.need(Part::digest, unverifiable);
  on_missing(missing);
  disk_queue_.take_locally(local);
  return local;
}

// A delta says as much as a digest does, and spares both ends a reading. A tiny chunk has none.
bool ChunkScheduler::awaits_delta(ChunkId chunk) const {
  constexpr std::uint32_t kTinyChunk = 1024;
  return shares_base_ && layout_.extent(chunk).length > kTinyChunk &&
         store_->sink().has_only_base(chunk);
}

void ChunkScheduler::withhold(std::function<void(const ChunkList&)> on_known) {
  withheld_.emplace();
  on_known_ = std::move(on_known);
}

void ChunkScheduler::tell_if_known() {
  if (withheld_ && on_known_ && undecided_ == 0) std::exchange(on_known_, {})(*withheld_);
}

void ChunkScheduler::release() {
  if (const auto chunks = std::exchange(withheld_, std::nullopt)) on_missing(*chunks);
}

ChunkList ChunkScheduler::divert(const ChunkList& chunks) {
  ChunkList lacking;
  for (const ChunkId chunk : chunks) {
    if (holds(chunk) || !diverted_.insert(chunk) || stages_[chunk] == Stage::checking) continue;
    stages_[chunk] = Stage::missing;
    lacking.push_back(chunk);
  }
  fetcher_.withdraw(lacking);
  return lacking;
}

void ChunkScheduler::undivert(const ChunkList& chunks) {
  ChunkList lacking;
  for (const ChunkId chunk : chunks) {
    if (diverted_.erase(chunk) && stages_[chunk] == Stage::missing) lacking.push_back(chunk);
  }
  if (assembling_) choose_sources(lacking);
}

ChunkList ChunkScheduler::diverted() const {
  ChunkList chunks;
  for (ChunkId chunk = 0; chunks.size() < diverted_.size(); ++chunk) {
    if (diverted_.contains(chunk)) chunks.push_back(chunk);
  }
  return chunks;
}

ChunkList ChunkScheduler::in_hand() const {
  ChunkList chunks;
  for (ChunkId chunk = 0; chunk < stages_.size(); ++chunk) {
    if (stages_[chunk] >= Stage::checking || diverted_.contains(chunk)) chunks.push_back(chunk);
  }
  return chunks;
}

void ChunkScheduler::on_delivery(const Delivery& delivery) {
  server_.note_old(delivery.found);
  counters_.reused += bytes_of(delivery.found);
  for (const ChunkList* chunks : {&delivery.stored, &delivery.found}) {
    if (chunks->empty()) continue;
    fetcher_.satisfied(Part::bytes, *chunks);
    on_held(*chunks);
  }
  server_.offer(Part::delta, delivery.spooled);
  if (!delivery.unapplied.empty()) on_unapplied(delivery.unapplied);
}

// Their digests have come, so they may yet be found on the disk.
void ChunkScheduler::on_unapplied(const ChunkList& chunks) {
  on_digests_recorded();
  if (!assembling_) return;
  ChunkList local;
  ChunkList missing;
  for (const ChunkId chunk : chunks) {
    if (stages_[chunk] != Stage::missing || diverted_.contains(chunk)) continue;
    (store_->sink().candidates(chunk) > 0 ? local : missing).push_back(chunk);
  }
  for (const ChunkId chunk : local) stages_[chunk] = Stage::checking;
  undecided_ += local.size();
  disk_queue_.take_locally(local);
  on_missing(missing);
}

void ChunkScheduler::find_digests(const ChunkList& chunks) {
  ChunkList own;
  ChunkList others;
  for (const ChunkId chunk : chunks) (store_->owns(chunk) ? own : others).push_back(chunk);
  disk_queue_.hash(own);
  fetcher_.need(Part::digest, others);
}

void ChunkScheduler::on_digests_recorded() {
  const ChunkList fresh = store_->digests.take_fresh();
  ChunkList checkable;
  for (const ChunkId chunk : fresh) {
    if (store_->owns(chunk)) --own_unread_;
    if (stages_[chunk] != Stage::unverifiable) continue;
    stages_[chunk] = Stage::checking;
    checkable.push_back(chunk);
  }
  server_.offer(Part::digest, fresh);
  fetcher_.satisfied(Part::digest, fresh);
  if (assembling_) disk_queue_.take_locally(checkable);
  seal_if_read();
}

void ChunkScheduler::on_taken(const Delivery& taken, const ChunkList& missing) {
  on_delivery(taken);
  on_missing(missing);
  undecided_ -= count_not_owned(*store_, taken.found) + missing.size();
  tell_if_known();
}

void ChunkScheduler::on_missing(const ChunkList& chunks) {
  if (dry_run_) {
    ChunkList unknown;
    ChunkList known;
    for (const ChunkId chunk : chunks)
      (estimates_ && fetcher_.wants_delta(chunk) ? unknown : known).push_back(chunk);
    fetcher_.need(Part::bytes, unknown);
    for (const ChunkId chunk : known) {
      stages_[chunk] = Stage::held;
      counters_.add(store_->estimate(chunk), {});
    }
    count_done(known);
    return;
  }
  ChunkList from_upstreams;
  ChunkList from_outside;
  for (const ChunkId chunk : chunks) {
    if (holds(chunk)) continue;
    stages_[chunk] = Stage::missing;
    (diverted_.contains(chunk) ? from_outside : from_upstreams).push_back(chunk);
  }
  if (withheld_) {
    withheld_->insert(withheld_->end(), from_upstreams.begin(), from_upstreams.end());
  } else {
    fetcher_.need(Part::bytes, from_upstreams);
  }
  if (!from_outside.empty()) feed_->on_lacking(from_outside);
}

void ChunkScheduler::on_held(const ChunkList& chunks) {
  for (const ChunkId chunk : chunks) {
    stages_[chunk] = Stage::held;
    diverted_.erase(chunk);
  }
  if (!dry_run_) server_.offer(Part::bytes, chunks);
  if (feed_ != nullptr) feed_->on_held(chunks);
  on_digests_recorded();
  count_done(chunks);
}

void ChunkScheduler::count_done(const ChunkList& chunks) {
  if (!assembling_) return;
  counters_.verified += bytes_of(chunks);
  std::vector<EntryId> whole;
  for (const ChunkId chunk : chunks) {
    const EntryId entry = layout_.extent(chunk).entry;
    if (--chunks_left_[entry] == 0) whole.push_back(entry);
  }
  disk_queue_.finish(whole);
}

void ChunkScheduler::on_finished(std::size_t entries) {
  entries_left_ -= entries;
  if (entries_left_ > 0 || !std::exchange(assembling_, false)) return;
  assembled_ = true;
  // A link's thread keeps its last file open for writing, and such a file cannot be executed.
  fetcher_.close_idle_links();
  handlers_.on_assembled();
}

void ChunkScheduler::give_up_destination() {
  assembling_ = false;
  fetcher_.stop();
  disk_queue_.give_up_destination();
}

void ChunkScheduler::stop() {
  give_up_destination();
  io_.stop_serving();
  server_.stop();
}

msg::Counters ChunkScheduler::counters() const {
  msg::Counters counters = counters_;
  const ByteCount fetched = store_->fetched.total();
  counters.fetched = fetched.plain;
  counters.add(fetched, {});
  counters.add(store_->received.total(), dry_run_ ? ByteCount{} : store_->sent.total());
  counters.damaged = store_->chunks_damaged;
  return counters;
}

Heartbeat ChunkScheduler::take_heartbeat() {
  const Clock::time_point now = context_.loop.now();
  const ByteCount fetched_before =
      std::exchange(fetched_at_last_heartbeat_, store_->fetched.total());
  plain_in_last_heartbeat_ = fetched_at_last_heartbeat_.plain - fetched_before.plain;
  last_heartbeat_ = {.span = now - std::exchange(last_heartbeat_at_, now),
                     .in = fetcher_.take_flows(),
                     .out = server_.take_flows(),
                     .assembled = assembled_,
                     .fetched = fetched_at_last_heartbeat_.wire - fetched_before.wire,
                     .missing = layout_.manifest().bytes() - counters_.verified};
  if (std::exchange(store_->saturated, false)) counters_.cpu_bound += last_heartbeat_.span;
  for (const Flow& flow : last_heartbeat_.in) plain_in_last_heartbeat_ += flow.bytes + flow.saved;
  last_heartbeat_.starving = assembling_ && entries_left_ > 0 && !withheld_ &&
                             !disk_queue_.busy() &&
                             std::ranges::none_of(last_heartbeat_.in, &Flow::bytes);
  return last_heartbeat_;
}

void ChunkScheduler::describe(MemberStatus& status) const {
  const double span = std::max(last_heartbeat_.span.count(), 1e-3);
  const auto on_disk = [&](const Flow& flow) { return flow.on_disk.count() > span / 2; };
  status.phase = assembling_ ? "transferring" : "serving";
  if (!assembling_) {
    if (std::ranges::any_of(last_heartbeat_.out, on_disk)) status.waits_for = "its disk";
    return;
  }
  status.bytes = layout_.manifest().bytes();
  status.bytes_done = counters_.verified;
  status.parents = fetcher_.upstreams();
  status.rate = static_cast<std::uint64_t>(static_cast<double>(plain_in_last_heartbeat_) / span);
  if (entries_left_ == 0 || jobs_.stalled() || std::ranges::any_of(last_heartbeat_.in, on_disk) ||
      (disk_queue_.busy() && status.rate == 0)) {
    status.waits_for = "its disk";
  } else {
    status.waits_for = status.parents.empty() ? "a peer to be free" : "data from its peers";
  }
}

std::uint64_t ChunkScheduler::bytes_of(const ChunkList& chunks) const {
  std::uint64_t bytes = 0;
  for (const ChunkId chunk : chunks) bytes += layout_.extent(chunk).length;
  return bytes;
}

}  // namespace weightcast
