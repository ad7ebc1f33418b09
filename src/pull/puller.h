#pragma once

#include "member/chunk_scheduler.h"
#include "pull/file_checker.h"
#include "pull/known_digests.h"
#include "pull/origin_fetcher.h"

namespace weightcast {

// What a pull adds to a writer's ChunkScheduler: its share comes from the origins and not from
// its upstream, it checks the files that the coordinator names, and it keeps receipts.
class Puller final : public ChunkFeed {
 public:
  struct Setup {
    std::shared_ptr<const PullConfig> config;
    std::shared_ptr<const Catalog> catalog;
    std::shared_ptr<Origin> proxy;
    std::string destination;
    std::optional<BaseSample> base;
    Send send;  // to the coordinator
  };

  // Must live as long as `jobs`.
  Puller(const Context& context, JobRunner& jobs, ChunkScheduler& chunks, Setup setup);

  void on_message(const Message& message) override;
  void describe(MemberStatus& status) const override;
  void stop() override;
  void on_resumed() override;

  Work after_opening() override;
  void on_classified(const ChunkList& expected) override;
  void on_held(const ChunkList& chunks) override;
  void on_lacking(const ChunkList& chunks) override { fetcher_.add(chunks); }
  void on_assembled() override;
  // These two settle the receipts.
  Work after_publishing() override;
  Work before_closing(bool keep) override;

 private:
  void on(const msg::Share& share);
  void on(const msg::Release& release);
  void on(const msg::Check& check);
  [[noreturn]] static void on(const auto& /*other*/) { fail_unexpected_message(); }
  void send_inventory(const ChunkList& in_hand) const;
  void start_checks();
  void report_if_verified();
  void note_receipts();
  void warn_of_agent() const;

  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  ChunkScheduler& chunks_;
  Setup setup_;
  bool dry_run_;
  Seconds silence_;
  std::size_t workers_;
  std::shared_ptr<Receipts> receipts_;  // null if none are kept
  std::shared_ptr<KnownDigests> known_ = std::make_shared<KnownDigests>();
  OriginFetcher fetcher_;
  FileChecker checker_;
  std::vector<EntryId> unstarted_checks_;
  std::set<EntryId> checks_;  // that it has started on
  std::set<EntryId> unreported_checks_;
  ChunkList unnoted_;
  bool noting_ = false;
  bool classified_ = false;
  bool assembled_ = false;
  bool stopped_ = false;
  Timer ticker_;
};

}  // namespace weightcast
