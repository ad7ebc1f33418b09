#pragma once

#include "bandwidth.h"
#include "member/group_member.h"
#include "scenario.h"

namespace weightcast::sim {

// What a FakeTransfer needs of the member that it is part of.
struct FakeHost {
  using Connected = std::function<void(std::unique_ptr<Connection>)>;

  const Context& context;
  World& world;
  double rate = 0;
  Bandwidth& bandwidth;
  // A link to that member, for the same transfer. As DialPeer. A call back names the link that
  // waits for it.
  std::function<std::shared_ptr<void>(Rank, TransferId, std::optional<std::uint64_t>, Connected)>
      dial;
  std::function<bool(Rank)> answers;  // its host accepts this member's calls
  std::function<bool(Rank)> reads;    // what is sent to it
  std::function<bool()> disk_fails;
  std::function<bool()> damages;  // what it receives
  Task on_store_changed;
};

// Stands in for HostTransfer: a MemoryStore whose disk can fail, links that carry their chunks on
// one fake connection, and for a pull, a model of the Puller.
class FakeTransfer final : public TransferIo {
 public:
  FakeTransfer(const FakeHost& host, const Call& call, TransferId id, JobRunner& jobs, Send send);

  void accept(Rank rank, std::unique_ptr<Connection> connection);
  void accept_call_back(std::uint64_t link, std::unique_ptr<Connection> connection);

  [[nodiscard]] std::shared_ptr<Store> store() const override { return store_; }
  void prepare(msg::Begin begin, std::function<void(msg::Begin, bool)> then) override;
  void list_origins() override;
  void stop_listing() override {}
  std::unique_ptr<ChunkFeed> open_feed(const msg::Start& start,
                                       const std::optional<BaseSample>& base,
                                       const std::string& destination,
                                       std::shared_ptr<const Catalog> catalog,
                                       ChunkScheduler& chunks) override;
  void serve(std::shared_ptr<ChunkStore> store, OnLink on_link) override;
  std::unique_ptr<InboundLink> connect(Rank upstream, InboundLink::Handlers handlers) override;
  std::unique_ptr<InboundLink> await_call(const msg::CallBack& call,
                                          InboundLink::Handlers handlers) override;
  void call_back(const msg::CallBack& call) override;
  void stop_serving() override { early_callers_.clear(); }
  void add_to(msg::Counters& /*counters*/) const override {}
  std::optional<msg::Fallback> take_fallback() override { return std::nullopt; }
  void describe(MemberStatus& /*status*/) const override {}

 private:
  const FakeHost& host_;
  const Call& call_;
  TransferId id_;
  JobRunner& jobs_;
  Send send_;
  std::shared_ptr<Store> store_;
  std::shared_ptr<ChunkStore> chunks_;
  OnLink on_link_;
  std::map<std::uint64_t, std::weak_ptr<FakeHost::Connected>> awaited_;
  std::map<Rank, std::shared_ptr<void>> call_backs_;
  std::vector<std::pair<Rank, std::unique_ptr<Connection>>> early_callers_;
};

}  // namespace weightcast::sim
