#pragma once

#include "member/chunk_scheduler.h"
#include "member/setup_steps.h"
#include "wire/catalog_pages.h"

namespace weightcast {

// A member's state machine for one transfer, from its Begin to its Report. It does what rank 0
// asks, and sees to it that the transfer ends, and is tidied up after, whatever fails.
class TransferSession : Pinned {
 public:
  // docs/design.md draws them. The member serves chunks in every phase up to `serve`.
  enum class Phase : std::uint8_t {
    setup,       // it answers rank 0, and waits for its Start or Confirm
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
    // Rank 0 does not answer a request to stop. The owner should give it up, and call abandon().
    OnError on_unanswered;
    // Called once, on a turn of its own. The owner may then destroy the TransferSession.
    std::function<void(Report)> on_end;
  };
  using OpenIo = std::function<std::unique_ptr<TransferIo>(TransferId, JobRunner&, Send)>;

  TransferSession(const Context& context, TransferId id, Transfer transfer, const OpenIo& open_io,
                  Handlers handlers);
  ~TransferSession() { jobs_.stop(); }

  [[nodiscard]] TransferId id() const { return id_; }
  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] TransferIo& io() const { return *io_; }
  void describe(MemberStatus& status) const;

  void on_message(const Message& message);
  // Asks rank 0 to stop the job.
  void cancel(const Error& error);
  // Ends without rank 0.
  void abandon(const Error& error);

 private:
  void on(const msg::Entries& entries);
  void on(const msg::Pins& pins);
  void on(const msg::Reached& reached) { orders_.reached.insert(reached.places); }
  void on(const msg::Preamble& preamble) { orders_.preamble = preamble; }
  void on(const msg::Start& start);
  void on(const msg::Reroute& reroute);
  void on(const msg::Sealed& sealed);
  void on(const msg::Confirm& confirm);
  // NOLINTNEXTLINE(readability-make-member-function-const): the template below would then win
  void on(const msg::Overall& overall) { handlers_.on_progress(overall.progress); }
  void on(const msg::Stop& order) { stop(order.keep_staging); }
  void on(const msg::Outcome& outcome) { end_with(outcome.report); }
  template <class Other>
  void on(const Other& message);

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
  JobRunner jobs_;
  std::unique_ptr<TransferIo> io_;
  SetupSteps setup_;

  // What comes before the Start.
  Manifest manifest_;
  CatalogReader catalog_reader_;
  std::shared_ptr<const Catalog> catalog_;  // in a pull
  Store::Orders orders_;

  std::unique_ptr<ChunkScheduler> chunks_;
  std::unique_ptr<ChunkFeed> feed_;
  std::optional<msg::Sealed> seal_;
  bool published_ = false;
  std::optional<msg::Failed> failure_;  // the widest so far
  std::optional<Report> outcome_;
  bool alone_ = false;  // the outcome is not rank 0's
  Timer ticker_;
  Timer deadline_;
};

}  // namespace weightcast
