#pragma once

#include "dataplane/links.h"
#include "member/chunk_scheduler.h"

namespace weightcast {

// A member's part in NCCL's pass, which comes before the ChunkScheduler asks any upstream for
// bytes, and fills the same store. However it ends, the ChunkScheduler then fetches whatever is
// still missing.
class NcclTransfer final : public ChunkFeed {
 public:
  // Before ChunkScheduler::assemble(). Must live as long as the jobs.
  NcclTransfer(const LinkContext& context, ChunkScheduler& chunks, Send send, bool writes);
  ~NcclTransfer() override { stop(); }

  void on_message(const Message& message) override;
  void stop() override;
  // The pass is called off, since nobody else can see to it that all take the same steps.
  void on_resumed() override { on(msg::PassEnded{}); }
  void describe(MemberStatus& status) const override;

 private:
  class Driver;
  struct Signals;

  void report_lacking(ChunkList chunks);
  void on(const msg::Pass& order);
  void on(const msg::Rendezvous& rendezvous);
  void on(const msg::PassEnded& over);
  [[noreturn]] static void on(const auto& /*other*/) { fail_unexpected_message(); }
  void on_driver_ended(const std::optional<Error>& failure);
  // Aborting may block, so it is done on a worker.
  void drop_kept();

  const HostContext& context_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  std::shared_ptr<Transports> transports_;
  ChunkScheduler& chunks_;
  Send send_;
  std::shared_ptr<Signals> signals_;
  IndexSet lacking_;
  std::optional<Clock::time_point> began_;
  std::optional<int> gpu_;
  bool ended_ = false;
  bool broken_ = false;  // for some member
};

}  // namespace weightcast
