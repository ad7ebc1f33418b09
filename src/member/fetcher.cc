#include "member/fetcher.h"

#include <algorithm>

#include "base/fail.h"
#include "core/parallelism.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

constexpr std::size_t kWantsPerMessage = 65'536;
constexpr int kMostTriesPerChunk = 4;
constexpr Seconds kFirstRedial{0.02};
constexpr Seconds kLongestRedial{1};
// TCP would repeat an unanswered call only after a second.
constexpr Seconds kTimeToAnswerCall{0.25};

// The lanes that an upstream is asked for depend on the other routes too, if it has "the rest".
bool asks_for_less(const std::vector<Route>& before, const std::vector<Route>& after,
                   Rank upstream) {
  const auto old_route = std::ranges::find(before, upstream, &Route::upstream);
  if (old_route == before.end() || std::ranges::count(after, *old_route) == 0) return true;
  return old_route->lanes.empty() && before != after;
}

}  // namespace

struct Fetcher::Upstream {
  explicit Upstream(Scheduler& loop) : unanswered_check(loop), retry(loop) {}

  struct Attempt {
    std::unique_ptr<InboundLink> link;
    bool reversed = false;
  };

  [[nodiscard]] bool is_answered() const {
    return std::ranges::any_of(attempts, [](const auto& item) {
      return !item.second.reversed && item.second.link->is_answered();
    });
  }

  std::unique_ptr<InboundLink> link;  // null until one of the attempts has opened
  std::map<std::uint64_t, Attempt> attempts;
  bool unanswered = false;  // see Flow
  bool reversed = false;
  Clock::time_point next_call_back;
  Timer unanswered_check;
  Timer retry;
  std::optional<Clock::time_point> failing_since;
  std::optional<Clock::time_point> open_since;
};

Fetcher::Fetcher(const Context& context, LinkIo& io, std::shared_ptr<ChunkStore> store,
                 std::uint64_t plan, Handlers handlers)
    : context_(context),
      io_(io),
      store_(std::move(store)),
      plan_(plan),
      most_links_(upstreams_at_once(store_->options)),
      handlers_(std::move(handlers)),
      needs_(store_->layout),
      tried_as_delta_(store_->layout.chunk_count()) {}

Fetcher::~Fetcher() = default;

void Fetcher::ask(InboundLink* link, Part part, const ChunkList& chunks, bool withdrawn) const {
  if (link == nullptr) return;
  for (const ChunkList& page : in_pages(chunks, kWantsPerMessage))
    link->want({part, to_runs(page), withdrawn, plan_, newest_first_});
}

void Fetcher::set_routes(std::vector<Route> routes, bool newest_first) {
  newest_first_ = newest_first;
  for (const Route& route : routes) {
    if (route.upstream >= context_.roster.size()) fail_unexpected_message();
  }
  std::erase_if(upstreams_,
                [&](const auto& item) { return asks_for_less(routes_, routes, item.first); });
  routes_ = std::move(routes);
  needs_.set_routes(routes_);
  open_links();
}

void Fetcher::prefer_deltas() {
  if (std::exchange(prefers_deltas_, true)) return;
  ChunkList needed;
  for (ChunkId chunk = 0; chunk < store_->layout.chunk_count(); ++chunk) {
    if (needs_.has(Part::bytes, chunk)) needed.push_back(chunk);
  }
  if (needed.empty()) return;
  upstreams_.clear();  // which is how they forget what they have queued
  needs_.remove(Part::bytes, needed);
  need(Part::bytes, needed);
}

void Fetcher::need(Part part, const ChunkList& chunks) {
  ChunkList as_deltas;
  ChunkList others;
  for (const ChunkId chunk : chunks)
    (part == Part::bytes && wants_delta(chunk) ? as_deltas : others).push_back(chunk);
  ask_for(Part::delta, as_deltas);
  ask_for(part, others);
}

void Fetcher::ask_for(Part part, const ChunkList& chunks) {
  for (const auto& [rank, added] : needs_.add(part, chunks)) {
    const auto found = upstreams_.find(rank);
    if (found != upstreams_.end()) ask(found->second->link.get(), part, added);
  }
  if (!chunks.empty()) open_links();
}

void Fetcher::satisfied(Part part, const ChunkList& chunks) {
  needs_.remove(part, chunks);
  if (part == Part::bytes) needs_.remove(Part::delta, chunks);
  const auto is_idle = [&](const auto& item) { return !needs_.any_from(item.first); };
  if (upstreams_.size() < routes_.size() && std::ranges::any_of(upstreams_, is_idle)) open_links();
}

void Fetcher::withdraw(const ChunkList& chunks) {
  for (const Part part : {Part::bytes, Part::delta}) {
    if (part == Part::delta && !prefers_deltas_) break;
    needs_.remove(part, chunks);
    for (const auto& [rank, upstream] : upstreams_) ask(upstream->link.get(), part, chunks, true);
  }
}

void Fetcher::close_idle_links() {
  std::erase_if(upstreams_, [&](const auto& item) { return !needs_.any_from(item.first); });
}

std::vector<Rank> Fetcher::upstreams() const {
  std::vector<Rank> ranks(upstreams_.size());
  std::ranges::transform(upstreams_, ranks.begin(), [](const auto& item) { return item.first; });
  return ranks;
}

std::vector<Flow> Fetcher::take_flows() {
  std::vector<Flow> flows;
  for (const auto& [rank, upstream] : upstreams_) {
    Flow& flow = flows.emplace_back(upstream->link ? upstream->link->take_flow() : Flow{});
    flow.peer = rank;
    flow.unanswered = upstream->unanswered && !upstream->is_answered();
    flow.reversed = upstream->reversed;
    flow.strained = upstream->failing_since && (flow.reversed || !flow.unanswered);
  }
  return flows;
}

void Fetcher::stop() {
  stopped_ = true;
  upstreams_.clear();
}

// The route for "the rest" does not count against the limit. It may be waiting for chunks that can
// only enter the ring here, so it must never keep another route closed.
void Fetcher::open_links() {
  if (stopped_) return;
  const bool has_rest = std::ranges::any_of(routes_, [&](const Route& route) {
    return route.lanes.empty() && upstreams_.contains(route.upstream);
  });
  std::size_t most = most_links_ + (has_rest ? 1 : 0);
  for (const Route& route : routes_) {
    if (upstreams_.contains(route.upstream) || !needs_.any_from(route.upstream)) continue;
    if (route.lanes.empty()) ++most;
    if (upstreams_.size() >= most) {
      std::erase_if(upstreams_, [&](const auto& item) {
        return !needs_.any_from(item.first) &&
               std::ranges::count(routes_, Route{.upstream = item.first}) == 0;
      });
    }
    if (upstreams_.size() >= most) return;
    upstreams_[route.upstream] = std::make_unique<Upstream>(context_.loop);
    open_link(route.upstream);
  }
}

void Fetcher::open_link(Rank rank) {
  Upstream& upstream = *upstreams_.at(rank);
  if (upstream.link) return;
  std::erase_if(upstream.attempts, [](const auto& item) { return !item.second.reversed; });
  attempt(rank, false);
  upstream.unanswered_check.after(kTimeToAnswerCall, [this, rank, &upstream] {
    if (upstream.link || upstream.is_answered()) return;
    upstream.unanswered = true;
    attempt(rank, false);
    ask_to_call_back(rank);
  });
}

void Fetcher::ask_to_call_back(Rank rank) {
  Upstream& upstream = *upstreams_.at(rank);
  if (context_.loop.now() < upstream.next_call_back) return;
  upstream.next_call_back = context_.loop.now() + to_duration(kLongestRedial);
  std::erase_if(upstream.attempts, [](const auto& item) { return item.second.reversed; });
  attempt(rank, true);
}

void Fetcher::attempt(Rank rank, bool reversed) {
  const std::uint64_t id = ++attempts_;
  InboundLink::Handlers handlers{
      .on_open = [this, rank, id] { on_open(rank, id); },
      .on_digests = [this, rank](const msg::Digests& answer) { on_digests(rank, answer); },
      .on_broken = [this, rank, id](const Error& error) { on_attempt_ended(rank, id, error); },
      .on_delivery = [this, rank](const Delivery& delivery) { on_delivery(rank, delivery); },
      .on_error = handlers_.on_error};
  const msg::CallBack call{rank, chain({context_.seed, plan_}, {id}).low};
  upstreams_.at(rank)->attempts[id] = {
      reversed ? io_.await_call(call, std::move(handlers)) : io_.connect(rank, std::move(handlers)),
      reversed};
  if (reversed) handlers_.send(call);
}

// The first to open is used. Our own calls go on after the upstream's, to show whether they were
// only slow.
void Fetcher::on_open(Rank rank, std::uint64_t id) {
  Upstream& upstream = *upstreams_.at(rank);
  Upstream::Attempt opened = std::move(upstream.attempts.extract(id).mapped());
  if (!opened.reversed) {
    upstream.unanswered = false;
    upstream.unanswered_check.cancel();
    upstream.attempts.clear();
  }
  if (upstream.link) return;
  upstream.link = std::move(opened.link);
  upstream.reversed = opened.reversed;
  upstream.retry.cancel();
  upstream.open_since = context_.loop.now();
  for (const Part part : {Part::digest, Part::delta, Part::bytes})
    ask(upstream.link.get(), part, needs_.all_from(rank, part));
}

void Fetcher::on_attempt_ended(Rank rank, std::uint64_t id, const Error& error) {
  Upstream& upstream = *upstreams_.at(rank);
  const auto found = upstream.attempts.find(id);
  if (found == upstream.attempts.end()) {
    on_broken(rank, error, kFirstRedial);
    return;
  }
  const bool was_refused = !found->second.link->is_answered();
  upstream.attempts.erase(found);
  if (upstream.link) return;
  std::erase_if(upstream.attempts, [](const auto& item) { return !item.second.reversed; });
  upstream.unanswered_check.cancel();
  upstream.unanswered = was_refused;
  // A firewall may refuse calls, as it may drop them.
  if (was_refused) ask_to_call_back(rank);
  on_broken(rank, error, was_refused ? kTimeToAnswerCall : kFirstRedial);
}

void Fetcher::on_digests(Rank rank, const msg::Digests& answer) {
  const ChunkList chunks = from_runs(answer.chunks, store_->layout.chunk_count());
  if (chunks.size() != answer.digests.size()) fail_unexpected_message();
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (!store_->digests.record(chunks[i], answer.digests[i])) {
      fail_protocol("a peer gave a second digest for one chunk");
    }
  }
  note_progress(rank);
  handlers_.on_digests_recorded();
}

void Fetcher::on_delivery(Rank rank, const Delivery& delivery) {
  if (stopped_) return;
  // What was under way when the link broke belongs to the try that broke it.
  const bool is_open = upstreams_.contains(rank) && upstreams_.at(rank)->link;
  bool damaged_again = false;
  for (const ChunkId chunk : delivery.damaged) {
    const Extent extent = store_->layout.extent(chunk);
    const std::string& path = store_->layout.manifest()[extent.entry].path;
    context_.debug("{} failed its digest at byte {}", path, extent.offset);
    if (!is_open) continue;
    damaged_again = damaged_again || times_damaged_[chunk] > 0;
    if (++times_damaged_[chunk] < kMostTriesPerChunk) continue;
    handlers_.on_error(
        {.code = ErrorCode::corrupt,
         .path = path,
         .cause = fmt::format("the chunk at byte {} came damaged {} times, last from {}",
                              extent.offset, kMostTriesPerChunk, describe(context_.roster, rank)),
         .remedy = "check the memory, disks and network cards of both hosts"});
    return;
  }
  for (const ChunkId chunk : delivery.unapplied) tried_as_delta_.insert(chunk);
  // A damaged delta may be so at a relay that could not check it, so its chunk is asked for whole.
  // A dry run has no whole chunks.
  for (const ChunkId chunk : store_->options.dry_run ? ChunkList() : delivery.damaged)
    tried_as_delta_.insert(chunk);
  needs_.remove(Part::delta, delivery.unapplied);
  needs_.remove(Part::delta, delivery.damaged);
  needs_.remove(Part::bytes, delivery.damaged);
  need(Part::bytes, delivery.damaged);
  // Resting the link for long enough makes the coordinator find us another upstream, if there is
  // one.
  if (damaged_again && upstreams_.contains(rank)) {
    on_broken(rank, make_error(ErrorCode::corrupt, "it delivers damaged chunks", ""),
              kLongestRedial);
  }
  if (delivery.stored.empty() && delivery.unapplied.empty()) return;
  note_progress(rank);
  handlers_.on_delivery(delivery);
}

void Fetcher::note_progress(Rank rank) {
  if (const auto found = upstreams_.find(rank); found != upstreams_.end()) {
    found->second->failing_since.reset();
  }
}

// If the upstream is dead, new routes come long before this gives up.
void Fetcher::on_broken(Rank rank, const Error& error, Seconds least_pause) {
  context_.debug("the link to {} broke: {}", describe(context_.roster, rank), error.cause);
  Upstream& upstream = *upstreams_.at(rank);
  upstream.link.reset();
  upstream.reversed = false;
  if (!needs_.any_from(rank)) {
    upstreams_.erase(rank);
    return;
  }
  // A link that stayed open for two timeouts was idle, and not failing.
  if (const auto open_since = std::exchange(upstream.open_since, std::nullopt);
      open_since && context_.loop.now() - *open_since > 2 * context_.options.peer_timeout)
    upstream.failing_since.reset();
  const Clock::time_point since = upstream.failing_since.value_or(context_.loop.now());
  upstream.failing_since = since;
  const Seconds failing = context_.loop.now() - since;
  if (failing <= context_.options.peer_timeout + kLongestRedial) {
    upstream.retry.after(std::clamp(failing / 4, least_pause, kLongestRedial),
                         [this, rank] { open_link(rank); });
    return;
  }
  handlers_.on_error(
      make_error(ErrorCode::network,
                 fmt::format("could get nothing from {} for {:.0f} s: {}",
                             describe(context_.roster, rank), failing.count(), error.cause),
                 "check the network and any firewall between them, or choose with --interface and "
                 "--port-range"));
}

}  // namespace weightcast
