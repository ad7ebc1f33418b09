#include "pull/origin_fetcher.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/system.h"
#include "plan/shares.h"
#include "weightcast/text.h"
#include "wire/frame.h"

namespace weightcast {
namespace {

// What a group opens to an origin at first, and at most.
constexpr std::size_t kFirstStreamsInAll = 64;
constexpr std::size_t kMostStreamsInAll = 1024;
constexpr std::size_t kMostStreamsOfMember = 64;
constexpr double kSecondsWorthMoreStreams = 2;
constexpr Seconds kShortestStall{1};
// Streams and links take turns under a rate limit. With more streams than give each so many chunks,
// the member's link would starve, and it would be taken for a slow one.
constexpr std::uint64_t kChunksASecondOfStream = 8;
// A socket, libcurl's pair for waking up, and the file that is being written.
constexpr std::size_t kFilesPerStream = 4;
constexpr std::size_t kFilesForTheRest = 128;

IndexSet chunks_within(const Layout& layout, std::vector<ByteRange> ranges) {
  IndexSet chunks(layout.chunk_count());
  std::ranges::sort(ranges, {},
                    [](const ByteRange& range) { return std::pair(range.entry, range.start); });
  ChunkId chunk = 0;
  for (const ByteRange& range : ranges) {
    const Run run = layout.chunks_of(range.entry);
    for (chunk = std::max(chunk, run.first);
         chunk < run.first + run.count && layout.extent(chunk).offset < range.end; ++chunk) {
      if (layout.extent(chunk).offset >= range.start) chunks.insert(chunk);
    }
  }
  return chunks;
}

}  // namespace

OriginFetcher::OriginFetcher(const Context& context, JobRunner& jobs,
                             std::shared_ptr<ChunkStore> store,
                             std::shared_ptr<const PullConfig> config,
                             std::shared_ptr<const Catalog> catalog, std::shared_ptr<Origin> proxy,
                             const std::optional<BaseSample>& base, Handlers handlers)
    : context_(context),
      jobs_(jobs),
      store_(std::move(store)),
      config_(std::move(config)),
      catalog_(std::move(catalog)),
      proxy_(std::move(proxy)),
      handlers_(std::move(handlers)),
      indivisible_(catalog_->indivisible()),
      share_(store_->layout.chunk_count()),
      queued_(store_->layout.chunk_count()) {
  const auto& ranges = config_->ranges;
  for (const Replica& replica : catalog_->replicas) {
    if (ranges && ranges->size() == feeds_.size()) break;
    if (replica.source >= config_->origins.size()) fail_unexpected_message();
    Feed& feed = add_feed(config_->origins[replica.source], replica);
    // A member asks for the group's base whether or not it has that, since it fetches for others
    // too.
    if (base && feed.handle.origin->gives_digests())
      feed.handle.deltas =
          std::make_shared<msg::DeltaRequest>(msg::DeltaRequest{*base, store_->options.dry_run});
    if (ranges) feed.covered = chunks_within(store_->layout, ranges->at(feeds_.size() - 1));
    if (const auto& weights = config_->weights; !weights.empty())
      feed.pieces = PieceSize(weights.at(replica.source) / std::ranges::max(weights));
  }
}

OriginFetcher::Feed& OriginFetcher::add_feed(std::shared_ptr<Origin> origin,
                                             const Replica& replica) {
  Feed& feed =
      feeds_.emplace_back(context_.loop, OriginHandle{std::move(origin), {catalog_, &replica.pins}},
                          Backoff(context_.options.peer_timeout, config_->most_tries));
  feed.source = replica.source;
  feed.streams = stream_count_for(*feed.handle.origin);
  return feed;
}

StreamCount OriginFetcher::stream_count_for(const Origin& origin) const {
  if (indivisible_) return {1, 1};
  const std::size_t fetchers =
      std::min(config_->fetchers > 0 ? config_->fetchers : context_.roster.size(), kMostFetchers);
  std::size_t first = std::min(origin.usual_streams(), kFirstStreamsInAll / fetchers);
  std::size_t most =
      origin.may_ration() ? std::min(kMostStreamsOfMember, kMostStreamsInAll / fetchers) : first;
  if (config_->streams > 0) first = most = config_->streams;
  if (store_->options.buffers > 0) most = std::min<std::size_t>(most, store_->options.buffers);
  if (const std::uint64_t rate = store_->options.limit_rate; rate > 0 && config_->streams == 0)
    most = std::clamp<std::size_t>(
        rate / kChunksASecondOfStream / store_->layout.granularity().chunk_bytes, 1, most);

  const std::size_t files_each = kFilesPerStream * catalog_->replicas.size();
  const std::size_t others =
      kFilesForTheRest + (context_.coordinates() ? 2 * context_.roster.size() : 0);
  const std::size_t files = allow_open_files(others + (most * files_each));
  most = std::max<std::size_t>((files - std::min(files, others)) / files_each, 1);
  return {std::min(first, most), most};
}

double OriginFetcher::seconds_left() const {
  double rate = 0;
  for (const Feed& feed : feeds_)
    rate += feed.lives() ? feed.pieces.rate() * static_cast<double>(feed.streams.allowed()) : 0;
  return static_cast<double>(left_ + queued_.size()) / rate;
}

bool OriginFetcher::covers(ChunkId chunk) const {
  return std::ranges::any_of(feeds_, [&](const Feed& feed) {
    return feed.lives() && (!feed.covered || feed.covered->contains(chunk));
  });
}

// A source that has only some ranges may hold anything outside them, so it speaks for nobody else.
const OriginFetcher::Feed* OriginFetcher::reference_feed() const {
  const auto found = std::ranges::find_if(feeds_, [](const Feed& feed) {
    return feed.lives() && !feed.covered && feed.handle.origin->gives_digests();
  });
  return found == feeds_.end() ? nullptr : &*found;
}

std::optional<OriginHandle> OriginFetcher::reference() const {
  const Feed* feed = reference_feed();
  return feed == nullptr ? std::nullopt : std::optional(feed->handle);
}

bool OriginFetcher::reference_rests() const {
  const Feed* feed = reference_feed();
  return feed != nullptr && feed->resting;
}

bool OriginFetcher::is_ready(const Feed& feed) const {
  return feed.lives() && !feed.resting && !reference_rests();
}

bool OriginFetcher::leaves_all_to_others() const {
  return takes_shares() &&
         std::ranges::none_of(feeds_, [&](const Feed& feed) { return is_ready(feed); });
}

bool OriginFetcher::has_alternative(const Feed& feed) const {
  return !feed.covered && std::ranges::any_of(feeds_, [&](const Feed& other) {
    return &other != &feed && other.lives();
  });
}

std::string OriginFetcher::waits_for() const {
  for (const Feed& feed : feeds_) {
    if (feed.lives() && feed.resting) return "another try at " + feed.handle.origin->name();
    if (feed.lives() && feed.busy > 0) return feed.handle.origin->name();
  }
  return {};
}

void OriginFetcher::enqueue(ChunkId chunk) {
  queued_.insert(chunk);
  for (Feed& feed : feeds_) feed.cursor = std::min(feed.cursor, chunk);
}

void OriginFetcher::add(const ChunkList& chunks) {
  for (const ChunkId chunk : chunks) {
    if (share_.insert(chunk)) enqueue(chunk);
  }
  if (!chunks.empty() && leaves_all_to_others()) {
    // They were on their way when this member gave back the rest, or were a lost member's.
    give_back([](ChunkId) { return true; });
  } else if (!std::ranges::all_of(chunks, [&](ChunkId chunk) { return covers(chunk); })) {
    give_back([&](ChunkId chunk) { return !covers(chunk); });
  }
  pump();
}

void OriginFetcher::remove(const ChunkList& chunks) {
  for (const ChunkId chunk : chunks) {
    share_.erase(chunk);
    queued_.erase(chunk);
  }
}

void OriginFetcher::on_share(std::uint32_t left) {
  left_ = left;
  asking_ = false;
}

void OriginFetcher::on_resumed() {
  std::ranges::for_each(dropped_, handlers_.send);
  asking_ = false;
  pump();
}

void OriginFetcher::stop() {
  stopped_ = true;
  for (Feed& feed : feeds_) {
    *feed.dropped = true;
    feed.idle.clear();
  }
}

std::size_t OriginFetcher::piece_size(const Feed& feed) const {
  return indivisible_ ? store_->layout.chunk_count() : feed.pieces.next(seconds_left());
}

void OriginFetcher::pump() {
  if (stopped_) return;
  std::size_t room = 0;
  for (Feed& feed : feeds_) {
    if (!is_ready(feed)) continue;
    while (feed.busy < feed.streams.allowed()) {
      ChunkList chunks = take_piece(feed);
      if (chunks.empty()) break;
      launch(feed, std::move(chunks));
    }
    if (feed.busy < feed.streams.allowed())
      room += (feed.streams.allowed() - feed.busy) * piece_size(feed);
  }
  if (room > 0 && takes_shares() && !std::exchange(asking_, true))
    handlers_.send(msg::Ask{static_cast<std::uint32_t>(room)});
}

ChunkList OriginFetcher::take_piece(Feed& feed) {
  ChunkList chunks;
  for (const std::size_t size = piece_size(feed);
       chunks.size() < size && !queued_.empty() && feed.cursor < store_->layout.chunk_count();
       ++feed.cursor) {
    if ((!feed.covered || feed.covered->contains(feed.cursor)) && queued_.erase(feed.cursor))
      chunks.push_back(feed.cursor);
  }
  return chunks;
}

// With the readers of an idle stream, if there is one.
Piece OriginFetcher::make_piece(Feed& feed, const Feed& reference_of, ChunkList chunks) const {
  Stream stream;
  if (!feed.idle.empty()) {
    stream = std::move(feed.idle.back());
    feed.idle.pop_back();
  }
  Piece piece{.source = feed.handle, .owed = chunks.size()};
  piece.source.reader = std::move(stream.reader);
  if (indivisible_) {
    // What precedes them has to be read anyway, and only its digests can show a new version.
    append_run(piece.chunks, {0, chunks.back() + 1});
  } else {
    piece.chunks = std::move(chunks);
  }
  if (&reference_of != &feed) {
    OriginHandle& reference = piece.reference.emplace(reference_of.handle);
    if (stream.reference == reference.origin.get())
      reference.reader = std::move(stream.reference_reader);
  }
  return piece;
}

// Where another could do the work, a silent origin is soon left. One that is merely slow to start
// gets longer each time.
Seconds OriginFetcher::silence_allowed(const Feed& feed) const {
  const Seconds peer_timeout = context_.options.peer_timeout;
  const bool replaceable = has_alternative(feed) || (takes_shares() && context_.roster.size() > 1);
  return config_->silence.value_or(
      replaceable ? std::min(kTimeToConnect * std::pow(2, feed.backoff.failures()), peer_timeout)
                  : peer_timeout / 2);
}

// Null for one that begins in a hurry, since that has to time out if its origin is dead.
std::shared_ptr<OriginFetcher::Hurry> OriginFetcher::hurry_for_new_piece(Feed& feed) const {
  if (feed.hurry->has_begun() && feed.busy == feed.streams.allowed() && !queued_.empty())
    feed.hurry = std::make_shared<Hurry>();
  return feed.hurry->has_begun() ? nullptr : feed.hurry;
}

void OriginFetcher::launch(Feed& feed, ChunkList chunks) {
  ++feed.busy;
  const auto reference =
      std::ranges::find_if(feeds_, [&](const Feed& each) { return &each == reference_feed(); });
  Feed& reference_of = reference == feeds_.end() ? feed : *reference;
  const auto piece = std::make_shared<Piece>(make_piece(feed, reference_of, std::move(chunks)));
  const Seconds silence = silence_allowed(feed);
  const auto hurry = hurry_for_new_piece(feed);
  const Seconds stall = std::max(kShortestStall, 2 * feed.piece_time);
  jobs_.run_stream(
      [this, &feed, &reference_of, piece, silence, hurry, stall, store = store_,
       dropped = feed.dropped, post = jobs_.poster(),
       rounds = std::pair(feed.round, reference_of.round), epoch = feed.streams.epoch(),
       source = feed.source](IoWatchdog& watchdog) {
        const WaitLimits wait{
            silence, watchdog, [&] {
              if (*dropped || watchdog.stopped())
                fail(ErrorCode::cancelled, "the source is no longer read", "");
              if (hurry &&
                  Clock::now() - std::max(piece->last_progress, hurry->since.load()) > stall)
                fail(ErrorCode::cancelled, "the piece has stalled", "");
            }};
        piece->fetch(*store, wait, [&](Delivery result) {
          post([this, source, result = std::move(result)] {
            for (const ChunkId chunk : config_->on_fetched ? result.stored : ChunkList())
              config_->on_fetched(source, store_->layout.extent(chunk));
            if (!stopped_) handlers_.on_fetched(result);
          });
        });
        post([this, &feed, &reference_of, piece, rounds, epoch] {
          on_piece(feed, piece->reference_failed ? reference_of : feed,
                   piece->reference_failed ? rounds.second : rounds.first, epoch, *piece);
        });
      },
      handlers_.on_error);
}

void OriginFetcher::on_piece(Feed& feed, Feed& suspect, int round, int epoch, Piece& piece) {
  --feed.busy;
  if (stopped_) return;
  if (feed.lives()) {
    feed.idle.push_back({std::move(piece.source.reader),
                         piece.reference ? std::move(piece.reference->reader) : nullptr,
                         piece.reference ? piece.reference->origin.get() : nullptr});
  }
  const auto undone =
      static_cast<std::size_t>(std::ranges::count_if(piece.chunks, [&](ChunkId chunk) {
        if (share_.contains(chunk)) enqueue(chunk);
        return share_.contains(chunk);
      }));
  if (piece.fetched > 0 && undone < piece.owed) feed.backoff.on_progress();
  if (piece.failure) {
    on_failure(suspect, round, piece.failure, Clock::now() - piece.last_progress);
  } else {
    note_rate(feed, epoch, piece);
  }
  carry_on(feed);
  if (piece.failure) return;
  // Only if those that are left are the exception. Otherwise the origin itself is slow to answer.
  const bool are_few = 4 * feed.busy <= std::min(feed.streams.allowed(), ++feed.pieces_done);
  if (queued_.empty() && are_few && !feed.hurry->has_begun()) feed.hurry->since = Clock::now();
}

void OriginFetcher::on_reference_failed(const Origin& origin, const std::exception_ptr& failure,
                                        Seconds idle) {
  const auto feed = std::ranges::find_if(feeds_, [&](const Feed& each) {
    return each.lives() && each.handle.origin.get() == &origin;
  });
  if (feed == feeds_.end() || feed->resting) return;
  Feed& reference = *feed;  // dropping it may add a feed, which ends the iterator
  on_failure(reference, reference.round, failure, idle);
  carry_on(reference);
}

void OriginFetcher::on_failure(Feed& feed, int round, const std::exception_ptr& failure,
                               Seconds idle) {
  try {
    std::rethrow_exception(failure);
  } catch (const RetryableError& error) {
    if (feed.lives() && round == feed.round) retry_or_drop(feed, error, idle);
  } catch (const std::exception&) {
    const Error error = current_error();
    if (error.code == ErrorCode::destination || error.code == ErrorCode::internal) {
      handlers_.on_error(error);
    } else if (error.code != ErrorCode::cancelled && feed.lives()) {
      drop(feed, error);
    }
  }
}

void OriginFetcher::carry_on(const Feed& feed) {
  if (stopped_) return;
  if (leaves_all_to_others()) {
    give_back([](ChunkId) { return true; });
  } else if (!feed.lives()) {
    give_back([&](ChunkId chunk) { return !covers(chunk); });
  }
  pump();
}

void OriginFetcher::note_rate(Feed& feed, int epoch, const Piece& piece) {
  const double rate = static_cast<double>(piece.chunks.size()) /
                      std::max(Seconds(Clock::now() - piece.began).count(), 1e-6);
  feed.piece_time = (feed.piece_time + Seconds(Clock::now() - piece.began)) / 2;
  feed.pieces.on_piece(piece.chunks.size(), rate, feed.streams.allowed());
  if (!feed.lives() || seconds_left() < kSecondsWorthMoreStreams) return;
  const int epoch_before = feed.streams.epoch();
  feed.streams.on_piece(epoch, rate, feed.busy + 1);
  if (feed.streams.epoch() != epoch_before) {
    context_.debug("{}: {} streams, after {}/s on each", feed.handle.origin->name(),
                   feed.streams.allowed(),
                   format_size(static_cast<std::uint64_t>(
                       feed.pieces.rate() * store_->layout.granularity().chunk_bytes)));
  }
}

void OriginFetcher::retry_or_drop(Feed& feed, const RetryableError& error, Seconds idle) {
  ++feed.round;
  const bool throttled = error.kind == RetryableError::Kind::throttled;
  const auto pause = feed.backoff.after(error, idle);
  if (!pause || (has_alternative(feed) && !throttled &&
                 (feed.backoff.failures() > 1 || idle >= kTimeToConnect))) {
    drop(feed, error.error());
    return;
  }
  const std::string news = fmt::format("{}: {}; trying again in {:.1f} s", error.error().path,
                                       error.error().cause, pause->count());
  context_.debug("{}", news);
  if (error.pause > kTimeToConnect) handlers_.send(msg::Warning{news});
  if (throttled) feed.streams.on_throttled();
  feed.resting = true;
  feed.rest.after(*pause, [this, &feed] {
    feed.resting = false;
    pump();
    handlers_.on_sources_changed();
  });
}

void OriginFetcher::drop(Feed& feed, const Error& error) {
  const bool was_reference = &feed == reference_feed();
  *feed.dropped = true;
  feed.idle.clear();
  const auto lives = [](const Feed& each) { return each.lives(); };
  if (proxy_ && std::ranges::none_of(feeds_, lives))
    add_feed(std::move(proxy_), catalog_->replicas.front());
  give_back([&](ChunkId chunk) { return !covers(chunk); });
  dropped_.push_back({feed.handle.origin->name(), on_host(error, context_.self.host),
                      std::ranges::none_of(feeds_, lives), was_reference});
  handlers_.send(dropped_.back());
  handlers_.on_sources_changed();
}

void OriginFetcher::give_back(const std::function<bool(ChunkId)>& which) {
  ChunkList chunks;
  for (ChunkId chunk = 0; chunk < store_->layout.chunk_count() && chunks.size() < queued_.size();
       ++chunk) {
    if (queued_.contains(chunk) && which(chunk)) chunks.push_back(chunk);
  }
  remove(chunks);
  asking_ = false;
  handlers_.send(msg::GiveBack{to_runs(chunks)});
  handlers_.on_given_back(chunks);
}

}  // namespace weightcast
