#pragma once

#include <functional>
#include <memory>

#include "member/chunk_scheduler.h"

namespace weightcast {

// A member's part in NCCL's pass, which comes before the ChunkScheduler asks any upstream for
// bytes, and fills the same store. However it ends, the ChunkScheduler then fetches whatever is
// still missing.
class NcclTransfer {
 public:
  // Must live as long as `jobs`.
  NcclTransfer(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
               ChunkScheduler& chunks, std::function<void(const Message&)> send);
  NcclTransfer(const NcclTransfer&) = delete;
  NcclTransfer& operator=(const NcclTransfer&) = delete;
  ~NcclTransfer() { stop(); }

  // Before ChunkScheduler::assemble().
  void begin(bool writes);
  void on(const msg::Pass& order);
  void on(const msg::Rendezvous& rendezvous);
  void on(const msg::PassOver& over);
  void stop();
  void describe(MemberStatus& status) const;

 private:
  class Driver;
  struct Signals;

  void on_lacking(ChunkList chunks);
  void on_driver_ended(const std::optional<Error>& failure);
  // Aborting may block, so it is done on a worker.
  void drop_kept();

  const Context& context_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  ChunkScheduler& chunks_;
  std::function<void(const Message&)> send_;
  std::shared_ptr<Signals> signals_;
  IndexSet lacking_;
  std::optional<Clock::time_point> began_;
  std::optional<int> gpu_;
  bool ended_ = false;
  bool broken_ = false;  // for some member
};

}  // namespace weightcast
