#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "member/job_runner.h"
#include "store/chunk_store.h"

namespace weightcast {

// A member's disk work on chunks and files, cut into short jobs of which a fixed number run at
// once. Hashing goes first, because other members are waiting for it.
class DiskQueue {
 public:
  struct Handlers {
    std::function<void()> on_hashed;
    std::function<void(const Delivery&, const ChunkList& missing)> on_taken;
    std::function<void(std::size_t entries)> on_finished;
  };

  // Must live as long as `jobs`, to which a failure goes.
  DiskQueue(JobRunner& jobs, std::shared_ptr<ChunkStore> store, std::size_t workers,
            Handlers handlers);

  void hash(const ChunkList& chunks);
  void take_locally(const ChunkList& chunks);
  // See Placement::catches_up.
  void take_newest_first(bool on) { newest_first_ = on; }
  void finish(const std::vector<EntryId>& entries);

  // Drops all that is waiting, except hashing.
  void give_up_destination();
  [[nodiscard]] bool busy() const { return idle_workers_ < workers_; }

 private:
  using Queue = std::deque<std::uint32_t>;

  void start_jobs();
  JobRunner::Job next_job();
  ChunkList pop_chunks(Queue& queue) const;

  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  std::size_t workers_;
  std::size_t idle_workers_;
  Handlers handlers_;
  Queue to_hash_;
  Queue to_finish_;
  Queue to_take_;
  bool newest_first_ = false;
};

}  // namespace weightcast
