#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "member/disk_queue.h"
#include "member/fetcher.h"
#include "member/server.h"

namespace weightcast {

// The one copy loop. Given what a member holds at the start, it fetches what is missing, serves
// what is held, and says when the member's own files are sealed and its destination is assembled.
// It does not know which command it is running.
class ChunkScheduler {
 public:
  struct Handlers {
    Send send;  // to the coordinator
    Task on_sealed;
    Task on_assembled;
  };

  // Serves the member's own files from now on. Must live as long as `jobs`, to which errors go.
  ChunkScheduler(const Context& context, JobRunner& jobs, LinkIo& io,
                 std::shared_ptr<ChunkStore> store, std::uint64_t plan, Handlers handlers);

  [[nodiscard]] const std::shared_ptr<ChunkStore>& store() const { return store_; }

  // Seals the member's own files as soon as all of them have been read once.
  void seal_when_read();
  // Starts to fill the member's destination. `feed` may be null.
  void assemble(std::shared_ptr<SinkFactory> destination, SinkFactory::Orders orders,
                ChunkFeed* feed);

  // Before assemble(). No upstream is asked for bytes until release(). `on_known` gets the chunks
  // that are not on the disk, once all have been looked for.
  void withhold(std::function<void(const ChunkList&)> on_known);
  void release();
  // Something else has added to the store's digests.
  void on_digests_recorded();

  // Once the chunks are classified: these are to come from the feed, and not from an upstream.
  // Returns those that it should start on now.
  ChunkList divert(const ChunkList& chunks);
  void undivert(const ChunkList& chunks);
  [[nodiscard]] ChunkList diverted() const;
  // Those that it holds, is checking on its disk, or has diverted.
  [[nodiscard]] ChunkList in_hand() const;
  // However they came.
  void on_delivery(const Delivery& delivery);
  [[nodiscard]] bool holds(ChunkId chunk) const { return stages_[chunk] == Stage::held; }

  void set_routes(const msg::Reroute& reroute);

  // Goes on serving, and fetches nothing more.
  void give_up_destination();
  void stop();

  [[nodiscard]] msg::Counters counters() const;
  Heartbeat take_heartbeat();
  // Fills in what the last heartbeat showed.
  void describe(MemberStatus& status) const;

 private:
  enum class Stage : std::uint8_t {
    missing,
    unverifiable,  // on the disk perhaps, and waiting for its digest
    checking,
    held,
  };

  void classify_chunks();
  // Returns those that the disk is expected to have.
  ChunkList choose_sources(const ChunkList& chunks);
  [[nodiscard]] bool awaits_delta(ChunkId chunk) const;
  void on_unapplied(const ChunkList& chunks);
  void find_digests(const ChunkList& chunks);
  void tell_if_known();
  void on_taken(const Delivery& taken, const ChunkList& missing);
  void on_missing(const ChunkList& chunks);
  void on_held(const ChunkList& chunks);
  void count_done(const ChunkList& chunks);
  void on_finished(std::size_t entries);
  void seal_if_read();
  [[nodiscard]] std::uint64_t bytes_of(const ChunkList& chunks) const;

  const Context& context_;
  JobRunner& jobs_;
  LinkIo& io_;
  std::shared_ptr<ChunkStore> store_;
  const Layout& layout_;
  bool dry_run_;
  Handlers handlers_;
  Server server_;
  Fetcher fetcher_;
  DiskQueue disk_queue_;

  std::size_t own_unread_ = 0;
  bool seal_due_ = false;

  bool assembling_ = false;
  bool assembled_ = false;
  bool shares_base_ = false;
  bool estimates_ = false;  // in a dry run: an upstream says what each chunk would cost
  ChunkFeed* feed_ = nullptr;
  std::optional<ChunkList> withheld_;
  std::function<void(const ChunkList&)> on_known_;
  std::size_t undecided_ = 0;  // others' chunks that may yet be found on the disk
  std::vector<Stage> stages_;  // by chunk
  IndexSet diverted_;
  std::vector<std::uint32_t> chunks_left_;  // by entry
  std::size_t entries_left_ = 0;
  msg::Counters counters_;
  Heartbeat last_heartbeat_;
  ByteCount fetched_at_last_heartbeat_;
  std::uint64_t plain_in_last_heartbeat_ = 0;  // bytes, from upstreams and origins
  Clock::time_point last_heartbeat_at_ = context_.loop.now();
};

}  // namespace weightcast
