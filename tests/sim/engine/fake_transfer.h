#pragma once

#include "fake_links.h"
#include "member/group_member.h"
#include "scenario.h"

namespace weightcast::sim {

// Stands in for HostTransfer: a MemoryStore whose disk can fail, FakeLinks, and for a pull, a model
// of the Puller.
class FakeTransfer final : public TransferIo {
 public:
  FakeTransfer(const FakeHost& host, const Call& call, TransferId id, JobRunner& jobs, Send send);

  [[nodiscard]] std::shared_ptr<Store> store() const override { return store_; }
  FakeLinks& links() override { return links_; }
  void prepare(msg::Begin begin, std::function<void(msg::Begin, bool)> then) override;
  void list_origins() override;
  void stop_listing() override {}
  std::unique_ptr<ChunkFeed> open_feed(const msg::Start& start,
                                       const std::optional<BaseSample>& base,
                                       const std::string& destination,
                                       std::shared_ptr<const Catalog> catalog,
                                       ChunkScheduler& chunks) override;
  void add_to(msg::Counters& /*counters*/) const override {}
  std::optional<msg::Fallback> take_fallback() override { return std::nullopt; }
  void describe(MemberStatus& /*status*/) const override {}

 private:
  const FakeHost& host_;
  const Call& call_;
  JobRunner& jobs_;
  Send send_;
  std::shared_ptr<Store> store_;
  FakeLinks links_;
};

}  // namespace weightcast::sim
