#pragma once

#include "dataplane/socket_links.h"
#include "pull/origin_lister.h"

namespace weightcast {

// One transfer's way to the disks, the other members, the origins and the GPU of a real host.
class HostTransfer final : public TransferIo {
 public:
  // `config` is null except in a pull, and `store` if the transfer is between files. Must live as
  // long as `jobs`.
  HostTransfer(const HostContext& context, const Transfer& transfer,
               std::shared_ptr<const PullConfig> config, std::shared_ptr<Store> store,
               TransferId id, JobRunner& jobs, Send send);

  // Another member's connection for this transfer.
  void accept(const Introduction& caller, Socket socket);

  [[nodiscard]] std::shared_ptr<Store> store() const override { return store_; }
  LinkIo& links() override { return sockets_; }
  void prepare(msg::Begin begin, std::function<void(msg::Begin, bool)> then) override;
  void list_origins() override;
  void stop_listing() override;
  std::unique_ptr<ChunkFeed> open_feed(const msg::Start& start,
                                       const std::optional<BaseSample>& base,
                                       const std::string& destination,
                                       std::shared_ptr<const Catalog> catalog,
                                       ChunkScheduler& chunks) override;
  void add_to(msg::Counters& counters) const override;
  std::optional<msg::Fallback> take_fallback() override {
    return links_.transports->stats.take_news();
  }
  void describe(MemberStatus& status) const override;

 private:
  const HostContext& context_;
  TransferOptions options_;
  std::shared_ptr<const PullConfig> config_;
  TransferId id_;
  Send send_;
  std::shared_ptr<Store> store_;
  SocketLinks sockets_;
  const LinkContext& links_ = sockets_.context();
  std::optional<OriginLister> lister_;
};

}  // namespace weightcast
