#pragma once

#include "dataplane/links.h"
#include "pull/origin_lister.h"

namespace weightcast {

// One transfer's way to the disks, the other members, the origins and the GPU of a real host.
class HostTransfer final : public TransferIo {
 public:
  // `config` is null except in a pull. Must live as long as `jobs`.
  HostTransfer(const HostContext& context, const Transfer& transfer,
               std::shared_ptr<const PullConfig> config, TransferId id, JobRunner& jobs, Send send);

  // Another member's connection for this transfer.
  void accept(const Introduction& caller, Socket socket);

  [[nodiscard]] std::shared_ptr<Store> store() const override { return store_; }
  void prepare(msg::Begin begin, std::function<void(msg::Begin, bool)> then) override;
  void list_origins() override;
  void stop_listing() override;
  std::unique_ptr<ChunkFeed> open_feed(const msg::Start& start,
                                       const std::optional<BaseSample>& base,
                                       const std::string& destination,
                                       std::shared_ptr<const Catalog> catalog,
                                       ChunkScheduler& chunks) override;
  std::unique_ptr<InboundLink> connect(Rank upstream, InboundLink::Handlers handlers) override;
  std::unique_ptr<InboundLink> await_call(const msg::CallBack& call,
                                          InboundLink::Handlers handlers) override;
  void call_back(const msg::CallBack& call) override;
  void serve(std::shared_ptr<ChunkStore> store, OnLink on_link) override;
  void stop_serving() override;
  void add_to(msg::Counters& counters) const override;
  std::optional<msg::Fallback> take_fallback() override {
    return links_.transports->stats.take_news();
  }
  void describe(MemberStatus& status) const override;

 private:
  [[nodiscard]] Introduction introduce(Purpose purpose, Rank to, std::uint64_t link) const {
    return {purpose, context_.rank, to, context_.group, id_, link};
  }

  const HostContext& context_;
  TransferOptions options_;
  std::shared_ptr<const PullConfig> config_;
  TransferId id_;
  Send send_;
  std::shared_ptr<Store> store_;
  LinkContext links_;
  std::optional<OriginLister> lister_;
  OnLink on_link_;
  SocketOutboundLink::Directory outbound_;
  SocketInboundLink::Directory awaited_;
  std::map<Rank, std::list<Dialer>> call_backs_;                // the latest to each receiver
  std::vector<std::pair<Introduction, Socket>> early_callers_;  // that came before the manifest
};

}  // namespace weightcast
