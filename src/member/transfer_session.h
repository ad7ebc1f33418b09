#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "dataplane/nccl_transfer.h"
#include "engine/preparation.h"
#include "member/chunk_scheduler.h"
#include "member/job_runner.h"
#include "pull/origin_lister.h"
#include "pull/puller.h"
#include "wire/catalog_pages.h"

namespace weightcast {

// A member's part in one transfer, from its Begin to its Report. It does what rank 0 asks, and sees
// to it that the transfer ends, and is tidied up after, whatever fails.
class TransferSession {
 public:
  struct Handlers {
    std::function<void(const Message&)> send;  // to rank 0
    std::function<void(const Progress&)> on_progress;
    // Rank 0 does not answer a request to stop. The owner should give it up, and call abandon().
    std::function<void(const Error&)> on_unanswered;
    // Called once, on a turn of its own. The owner may then destroy the TransferSession.
    std::function<void(Report)> on_end;
  };

  // `config` is null except in a pull.
  TransferSession(const Context& context, TransferId id, Transfer transfer,
                  std::shared_ptr<const PullConfig> config, Handlers handlers);
  TransferSession(const TransferSession&) = delete;
  TransferSession& operator=(const TransferSession&) = delete;
  ~TransferSession();

  [[nodiscard]] TransferId id() const { return id_; }
  void describe(MemberStatus& status) const;

  void on_message(const Message& message);
  // A receiver's connection. One that comes before the manifest has to wait for it.
  void accept(const Introduction& introduction, Socket socket);

  // Asks rank 0 to stop the job.
  void cancel(const Error& error);
  // Ends without rank 0.
  void abandon(const Error& error);

 private:
  void on(const msg::List& order);
  void on(const msg::Mark& order);
  void on(const msg::Look& /*order*/) { preparation_.look(); }
  void on(const msg::Compare& order) { preparation_.compare(order); }
  void on(const msg::Entries& entries);
  void on(const msg::Pins& pins);
  void on(const msg::Reached& reached) { reached_.insert(reached.places); }
  void on(const msg::Start& start);
  void on(const msg::Reroute& reroute);
  void on(const msg::Sealed& sealed);
  void on(const msg::Share& share) { puller().on(share); }
  void on(const msg::Release& release) { puller().on(release); }
  void on(const msg::Check& check) { puller().on(check); }
  void on(const msg::Pass& order) { pass().on(order); }
  void on(const msg::Rendezvous& rendezvous) { pass().on(rendezvous); }
  // It may be meant for the process that had this rank before a restart.
  void on(const msg::PassOver& over) {
    if (pass_) pass_->on(over);
  }
  void on(const msg::Confirm& confirm);
  void on(const msg::Overall& overall) const { handlers_.on_progress(overall.progress); }
  void on(const msg::Stop& stop);
  void on(const msg::Outcome& outcome);
  [[noreturn]] static void on(const auto& /*other*/) { fail_unexpected_message(); }

  void open_scheduler(const msg::Start& start, const std::shared_ptr<Source>& source);
  Puller& puller();
  NcclTransfer& pass();
  [[nodiscard]] bool rehearses() const { return transfer_.options.bench_mode != BenchMode::none; }
  void tell_of_fallback() const;
  void stop_fetching();
  [[nodiscard]] msg::Counters counters() const;
  void publish_if_ready();
  void on_published(msg::Published published);
  void on_error(const Error& error);
  void wind_down(bool keep_staging);
  void on_tidied();
  void end_if_ready();
  [[nodiscard]] Report report_alone(const Error& error) const;

  const Context& context_;
  TransferId id_;
  Transfer transfer_;
  std::shared_ptr<const PullConfig> config_;
  std::shared_ptr<Transports> transports_;
  Handlers handlers_;
  Clock::time_point began_ = Clock::now();
  JobRunner jobs_;
  Preparation preparation_;

  Manifest manifest_;  // until it is complete and moves into the store
  FileIdentitySet reached_;
  // In a pull.
  std::optional<OriginLister> lister_;
  CatalogReader catalog_reader_;
  std::shared_ptr<const Catalog> catalog_;
  std::unique_ptr<Puller> puller_;
  std::shared_ptr<ChunkStore> store_;
  std::unique_ptr<ChunkScheduler> chunks_;
  std::unique_ptr<NcclTransfer> pass_;  // with NCCL
  std::vector<std::pair<Introduction, Socket>> early_callers_;

  std::optional<msg::Sealed> seal_;
  bool writing_ = false;
  bool assembled_ = false;
  bool publishing_ = false;
  bool published_ = false;
  std::optional<msg::Failed::Reach> failed_;
  std::optional<Error> error_;
  bool winding_down_ = false;
  bool tidied_ = false;
  std::optional<Error> abandoned_;
  std::optional<Report> outcome_;
  bool ending_ = false;

  Timer ticker_;
  Timer deadline_;
  Scope scope_;
};

}  // namespace weightcast
