#pragma once

#include <deque>

#include "member/job_runner.h"
#include "plan/piece_size.h"
#include "plan/stream_count.h"
#include "pull/piece.h"
#include "pull/pull_config.h"
#include "wire/messages.h"

namespace weightcast {

// A member's streams to its origins. Each takes the next piece of the member's share when it falls
// idle, so every origin gives as much as its speed allows. One that fails is rested, then dropped.
class OriginFetcher {
 public:
  struct Handlers {
    Send send;  // to the coordinator
    std::function<void(const Delivery&)> on_fetched;
    std::function<void(const ChunkList&)> on_given_back;
    std::function<void()> on_sources_changed;  // one was dropped, or has ended its rest
    OnError on_error;                          // the destination's
  };

  // Must live as long as `jobs`. `proxy`, if any, is the last resort.
  OriginFetcher(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
                std::shared_ptr<const PullConfig> config, std::shared_ptr<const Catalog> catalog,
                std::shared_ptr<Origin> proxy, const std::optional<BaseSample>& base,
                Handlers handlers);

  // Whether it asks the coordinator for shares. If not, it fetches only those of its ranges.
  [[nodiscard]] bool takes_shares() const { return !config_->ranges; }
  [[nodiscard]] bool covers(ChunkId chunk) const;
  // The first origin in use that gives digests.
  [[nodiscard]] std::optional<OriginHandle> reference() const;
  // While it does, nothing should be asked of it.
  [[nodiscard]] bool reference_rests() const;
  // In words. Empty if it is not fetching.
  [[nodiscard]] std::string waits_for() const;

  // The first call also starts the asking.
  void add(const ChunkList& chunks);
  void remove(const ChunkList& chunks);
  // The coordinator has answered, and about so many more chunks will come.
  void on_share(std::uint32_t left);
  // Somebody else's read from a reference origin has failed, after getting nowhere for `idle`.
  void on_reference_failed(const Origin& origin, const std::exception_ptr& failure, Seconds idle);
  // Tells a new coordinator what it has dropped, and asks it for more.
  void on_resumed();
  void stop();

 private:
  struct Stream {
    std::shared_ptr<OriginReader> reader;
    std::shared_ptr<OriginReader> reference_reader;
    const Origin* reference = nullptr;
  };

  // When most streams ran out of work. The pieces that began before then are given up if they stall
  // after it, since a new connection is then sooner done than one that is backing off.
  struct Hurry {
    static constexpr Clock::time_point kNever = Clock::time_point::max();
    std::atomic<Clock::time_point> since = kNever;

    [[nodiscard]] bool has_begun() const { return since.load() != kNever; }
  };

  struct Feed {
    Feed(Scheduler& loop, OriginHandle of, Backoff policy)
        : handle(std::move(of)), backoff(policy), rest(loop) {}

    OriginHandle handle;
    std::uint32_t source = 0;
    std::optional<IndexSet> covered;
    StreamCount streams;
    std::size_t busy = 0;
    std::vector<Stream> idle;
    PieceSize pieces;
    ChunkId cursor = 0;  // no queued chunk that it covers is before this
    Backoff backoff;
    Timer rest;
    bool resting = false;
    int round = 0;  // so that streams that fail together count once
    std::shared_ptr<std::atomic<bool>> dropped = std::make_shared<std::atomic<bool>>(false);
    std::shared_ptr<Hurry> hurry = std::make_shared<Hurry>();
    std::size_t pieces_done = 0;
    Seconds piece_time{};  // of late

    [[nodiscard]] bool lives() const { return !*dropped; }
  };

  Feed& add_feed(std::shared_ptr<Origin> origin, const Replica& replica);
  [[nodiscard]] StreamCount stream_count_for(const Origin& origin) const;
  // At the present rates.
  [[nodiscard]] double seconds_left() const;
  [[nodiscard]] const Feed* reference_feed() const;
  [[nodiscard]] bool is_ready(const Feed& feed) const;
  [[nodiscard]] bool leaves_all_to_others() const;
  [[nodiscard]] bool has_alternative(const Feed& feed) const;
  [[nodiscard]] std::size_t piece_size(const Feed& feed) const;
  void enqueue(ChunkId chunk);
  void pump();
  ChunkList take_piece(Feed& feed);
  Piece make_piece(Feed& feed, const Feed& reference_of, ChunkList chunks) const;
  [[nodiscard]] Seconds silence_allowed(const Feed& feed) const;
  std::shared_ptr<Hurry> hurry_for_new_piece(Feed& feed) const;
  void launch(Feed& feed, ChunkList chunks);
  void on_piece(Feed& feed, Feed& suspect, int round, int epoch, Piece& piece);
  void note_rate(Feed& feed, int epoch, const Piece& piece);
  // A retryable error counts only once for all that began in the same `round`.
  void on_failure(Feed& feed, int round, const std::exception_ptr& failure, Seconds idle);
  void carry_on(const Feed& feed);
  void retry_or_drop(Feed& feed, const RetryableError& error, Seconds idle);
  void drop(Feed& feed, const Error& error);
  void give_back(const std::function<bool(ChunkId)>& which);

  const Context& context_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  std::shared_ptr<const PullConfig> config_;
  std::shared_ptr<const Catalog> catalog_;
  std::shared_ptr<Origin> proxy_;
  Handlers handlers_;
  bool indivisible_;
  std::deque<Feed> feeds_;  // a deque, because jobs refer to them
  IndexSet share_;          // still to be stored
  IndexSet queued_;         // and in no piece
  std::vector<msg::Dropped> dropped_;
  std::uint32_t left_ = 0;
  bool asking_ = false;
  bool stopped_ = false;
};

}  // namespace weightcast
