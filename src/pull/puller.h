#pragma once

#include "member/chunk_scheduler.h"
#include "pull/file_checker.h"
#include "pull/known_digests.h"
#include "pull/origin_fetcher.h"

namespace weightcast {

// What a pull adds to a writer's ChunkScheduler: its share comes from the origins in place of from
// its upstream, it checks the files that rank 0 names, and it keeps receipts.
class Puller {
 public:
  struct Setup {
    std::shared_ptr<const PullConfig> config;
    std::shared_ptr<const Catalog> catalog;
    std::shared_ptr<Origin> proxy;
    std::string destination;
    std::function<void(const Message&)> send;  // to rank 0
    std::function<void(const Error&)> on_error;
  };

  // Must live as long as `jobs`.
  Puller(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
         ChunkScheduler& chunks, Setup setup);

  // For ChunkScheduler::assemble().
  ChunkScheduler::Companion companion();

  // Each throws Failure (protocol) if it comes out of turn.
  void on(const msg::Share& share);
  void on(const msg::Release& release);
  void on(const msg::Check& check);
  void on_assembled();
  void describe(MemberStatus& status) const;
  void stop();

  // Jobs that settle the receipts: once the pull is sealed, and when it has ended without that.
  [[nodiscard]] std::function<void()> completion() const;
  std::function<void()> closing(bool keep);

 private:
  void on_sorted(ChunkList expected);
  void on_held(const ChunkList& chunks);
  void start_checks();
  void report_if_verified();
  void note_receipts();

  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  ChunkScheduler& chunks_;
  Setup setup_;
  bool dry_run_;
  std::size_t workers_;
  std::shared_ptr<Receipts> receipts_;  // null if none are kept
  std::shared_ptr<KnownDigests> recalled_ = std::make_shared<KnownDigests>();
  OriginFetcher fetcher_;
  FileChecker checker_;
  std::vector<EntryId> unstarted_checks_;
  std::vector<EntryId> unreported_checks_;
  ChunkList unnoted_;
  bool noting_ = false;
  bool sorted_ = false;
  bool assembled_ = false;
  bool stopped_ = false;
  Timer ticker_;
};

}  // namespace weightcast
