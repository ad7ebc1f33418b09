#pragma once

#include "dataplane/host_context.h"
#include "member/job_runner.h"
#include "origin/remote.h"
#include "pull/pull_config.h"

namespace weightcast {

// A member that the coordinator asks to list a pull's origins. If it succeeds and writes no copy,
// as on a login node, it then reads them for the members that cannot.
class OriginLister {
 public:
  // Must live as long as `jobs`.
  OriginLister(const HostContext& context, JobRunner& jobs,
               std::shared_ptr<const PullConfig> config, Send send);

  // Answers with a catalog or a Refusal.
  void list(const TransferOptions& options);
  // The coordinator has a catalog, perhaps another member's.
  void stand_down() { *stood_down_ = true; }
  void serve(Socket socket);

  [[nodiscard]] bool listing() const { return listing_; }
  [[nodiscard]] ByteCount served() const { return counts_->sent.total(); }

 private:
  const HostContext& context_;
  JobRunner& jobs_;
  std::shared_ptr<const PullConfig> config_;
  Send send_;
  std::shared_ptr<std::atomic<bool>> stood_down_ = std::make_shared<std::atomic<bool>>(false);
  bool listing_ = false;
  std::shared_ptr<const Catalog> catalog_;
  std::shared_ptr<Origin> served_;
  std::shared_ptr<ServingCounts> counts_ = std::make_shared<ServingCounts>();
};

// The origin that an OriginLister at `rank` serves.
std::shared_ptr<Origin> make_proxy_origin(const HostContext& context, TransferId transfer,
                                          Rank rank, std::shared_ptr<Transports> transports);

}  // namespace weightcast
