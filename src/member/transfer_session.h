#pragma once

#include "member/chunk_scheduler.h"
#include "member/plan_reader.h"
#include "member/setup_steps.h"

namespace weightcast {

// A member's state machine for one transfer, from its Begin to its Report. It does what the
// coordinator asks, and sees to it that the transfer ends, and is tidied up after, whatever fails.
class TransferSession : Pinned {
 public:
  // docs/design.md draws them. The member serves chunks in every phase up to `serve`.
  enum class Phase : std::uint8_t {
    setup,       // it answers the coordinator, and waits for its Start or Confirm
    receive,     // it fills its destination
    await_seal,  // it has every chunk
    publish,
    serve,   // it has published, or writes nothing, or its destination has failed
    failed,  // it waits to be stopped
    stop,    // it waits for its jobs, and closes its store
    await_outcome,
    done,
  };

  struct Handlers {
    Send send;
    std::function<void(const Progress&)> on_progress;
    // The coordinator does not answer a request to stop. The owner should give it up, and call
    // abandon().
    OnError on_unanswered;
    // One of these is called, once, on a turn of its own. The owner may then destroy the
    // TransferSession. After the first, it should make another for the same transfer.
    Task on_restart;
    std::function<void(Report)> on_end;
  };
  using OpenIo = std::function<std::unique_ptr<TransferIo>(TransferId, JobRunner&, Send)>;

  TransferSession(const Context& context, TransferId id, std::uint64_t session, Transfer transfer,
                  const OpenIo& open_io, Handlers handlers);
  ~TransferSession() { jobs_.stop(); }

  [[nodiscard]] TransferId id() const { return id_; }
  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] bool has_outcome() const { return outcome_.has_value(); }
  [[nodiscard]] TransferIo& io() const { return *io_; }
  void describe(MemberStatus& status) const;

  void on_message(const Message& message);
  // Asks the coordinator to stop the job.
  void cancel(const Error& error);
  // Ends without the coordinator.
  void abandon(const Error& error);
  // For a new coordinator. Chunks go on flowing, but nothing is said or obeyed until its answer.
  msg::Resume suspend();

 private:
  void send(const Message& message) const;
  void on(const msg::Role& role) { record_.role = role; }
  void on(const msg::Seals& seals) {
    record_.sealed_owners = unite(record_.sealed_owners, seals.owners);
  }
  void on(const msg::WantPlan& /*order*/);
  void on(const msg::Resumed& resumed);
  void on(const msg::CallBack& call) { io_->links().call_back(call); }
  void on(const msg::Start& start);
  void on(const msg::Reroute& reroute);
  void on(const msg::Sealed& sealed);
  void on(const msg::Confirm& confirm);
  // NOLINTNEXTLINE(readability-make-member-function-const): the template below would then win
  void on(const msg::Overall& overall) { handlers_.on_progress(overall.progress); }
  void on(const msg::Stop& order);
  void on(const msg::Outcome& outcome) { end_with(outcome.report); }
  template <class Other>
  void on(const Other& message);

  void say_all_again();
  void open_chunks(const msg::Start& start);
  void send_update();
  [[nodiscard]] msg::Counters counters() const;
  void publish_if_sealed();
  // `make_visible` runs on a worker.
  void publish(std::function<msg::Published(Store&, IoWatchdog&)> make_visible);
  void on_error(const Error& error);

  void stop(bool keep_staging);
  void end_with(Report report);
  void end_if_ready();

  const Context& context_;
  TransferId id_;
  Transfer transfer_;
  Handlers handlers_;
  Phase phase_ = Phase::setup;
  Clock::time_point began_ = context_.loop.now();
  Send send_ = [this](const Message& message) { send(message); };
  JobRunner jobs_;
  std::unique_ptr<TransferIo> io_;
  SetupSteps setup_;

  PlanReader plan_{transfer_};

  std::unique_ptr<ChunkScheduler> chunks_;
  std::unique_ptr<ChunkFeed> feed_;
  msg::Resume record_;  // of what coordinators have said
  bool suspended_ = false;
  bool restarts_ = false;  // once it has stopped
  bool sealed_ = false;    // its own files
  std::optional<msg::Published> published_;
  std::optional<msg::Fallback> fallback_;
  std::optional<msg::Failed> failure_;  // the widest so far
  std::optional<Report> outcome_;
  bool alone_ = false;  // the outcome is not the coordinator's
  Timer ticker_;
  Timer deadline_;
};

}  // namespace weightcast
