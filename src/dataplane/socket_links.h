#pragma once

#include "dataplane/links.h"

namespace weightcast {

// Opens one transfer's links, and leads other members' connections to theirs.
class SocketLinks final : public LinkIo {
 public:
  // Must live as long as `jobs`.
  SocketLinks(const HostContext& context, TransferId id, JobRunner& jobs,
              std::shared_ptr<Transports> transports)
      : context_(context),
        id_(id),
        links_{.host = context, .jobs = jobs, .transports = std::move(transports)} {}

  [[nodiscard]] const LinkContext& context() const { return links_; }
  // Another member's connection for a link of this transfer.
  void accept(const Introduction& caller, Socket socket);

  std::unique_ptr<InboundLink> connect(Rank upstream, InboundLink::Handlers handlers) override;
  std::unique_ptr<InboundLink> await_call(const msg::CallBack& call,
                                          InboundLink::Handlers handlers) override;
  void call_back(const msg::CallBack& call) override;
  void serve(std::shared_ptr<ChunkStore> store, OnLink on_link) override;
  void stop_serving() override;

 private:
  [[nodiscard]] Introduction introduce(Purpose purpose, Rank to, std::uint64_t link) const {
    return {purpose, context_.rank, to, context_.group, id_, link};
  }

  const HostContext& context_;
  TransferId id_;
  LinkContext links_;
  OnLink on_link_;
  SocketOutboundLink::Directory outbound_;
  SocketInboundLink::Directory awaited_;
  std::map<Rank, std::list<Dialer>> call_backs_;                // the latest to each receiver
  std::vector<std::pair<Introduction, Socket>> early_callers_;  // that came before the manifest
};

}  // namespace weightcast
