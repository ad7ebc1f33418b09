#pragma once

#include "member/job_runner.h"
#include "member/transfer_io.h"

namespace weightcast {

// A member's answers in the rounds of the coordinator's SetupPhase. It asks its Store, on a worker,
// and tells the coordinator what that found. Failures go to the JobRunner's handler.
class SetupSteps {
 public:
  // Answers the first round. Must live as long as `jobs`. `transfer` must outlive it.
  SetupSteps(const Context& context, JobRunner& jobs, TransferIo& io, TransferId id,
             std::uint64_t session, const Transfer& transfer, Send send);

  // Each throws Failure (protocol) if it comes out of turn.
  void on(const msg::List& order);
  void on(const msg::Mark& order);
  void on(const msg::Look& order);
  void on(const msg::Compare& order);
  [[nodiscard]] bool has_begun() const { return begin_.has_value(); }
  void require_idle() const;

  // The best guess at where a stuck disk is.
  [[nodiscard]] std::string path_in_use() const;

  std::shared_ptr<ChunkSource> source;            // once it is listed
  std::optional<std::string> destination;         // once it is marked
  std::map<EntryId, std::vector<Digest>> hashed;  // the chunks' digests, by place in the listing
  bool has_nccl = false;                          // see msg::Stopped

 private:
  // The Store takes one call at a time.
  void run(std::function<JobRunner::Then(Store&, IoWatchdog&)> step);
  void describe(msg::Begin begin);
  void send_fingerprints();

  const Context& context_;
  JobRunner& jobs_;
  TransferIo& io_;
  TransferId id_;
  const Transfer& transfer_;
  Send send_;
  std::string origin_;               // a pull's first source
  std::optional<msg::Begin> begin_;  // once it is sent
  std::size_t running_ = 0;
};

}  // namespace weightcast
