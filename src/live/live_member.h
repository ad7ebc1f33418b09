#pragma once

#include "live/version.h"
#include "member/chunk_scheduler.h"
#include "wire/connection.h"

namespace weightcast {

// One node of a stream of live weights, the publisher's own included. It holds versions, and
// fetches and serves them as the LiveCoordinator says, each with a ChunkScheduler.
class LiveMember : Pinned {
 public:
  struct Setup {
    TransferOptions options;
    TensorSelection selection;
    std::shared_ptr<Allocator> allocator;
  };
  struct Handlers {
    // The result lives as long as the jobs.
    std::function<std::unique_ptr<LinkIo>(TransferId, JobRunner&)> open_links;
    Task on_change;                             // of anything that the const calls below give
    std::function<void(const Error&)> on_lost;  // the connection, also after an orderly end
  };

  // It keeps the rank, the roster and the group of `context` up to date.
  LiveMember(Context& context, Setup setup, Handlers handlers);
  ~LiveMember();

  // To a publisher, which may be another than the last.
  void subscribe(std::unique_ptr<Connection> connection);
  // A version that has not come by a link, and is newer than any other.
  void hold(VersionPtr version);
  void set_workers(std::vector<WorkerStatus> workers);
  // Null if it has no part in that transfer.
  [[nodiscard]] LinkIo* links(TransferId id) const;

  [[nodiscard]] bool is_subscribed() const { return phase_ == Phase::subscribed; }
  [[nodiscard]] bool was_closed() const { return closed_; }
  [[nodiscard]] const VersionPtr& newest() const { return newest_; }
  // Of the bytes that it has received and sent, in all its life.
  [[nodiscard]] msg::Counters counters() const;
  // Why the last transfer failed, until another has completed.
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }

 private:
  enum class Phase : std::uint8_t { unconnected, subscribing, subscribed };
  struct Session;

  void on_message(const Envelope& envelope);
  void on(const msg::Subscribed& subscribed);
  void on(const msg::Announce& announce);
  void on(const msg::Neighbour& neighbour);
  void on(const msg::Duties& duties);
  void open_session(const msg::Duties::Transfer& duty);
  void on_received(VersionPtr version);
  void give_up(const Error& error);
  void on_lost(const Error& error);
  [[nodiscard]] VersionPtr find(Sequence sequence) const;
  void send_update(bool with_heartbeats, std::optional<Error> error = {});

  Context& context_;
  Setup setup_;
  Handlers handlers_;
  std::unique_ptr<Connection> connection_;
  Phase phase_ = Phase::unconnected;
  bool closed_ = false;
  VersionPtr newest_;                        // which may be of an earlier run
  std::map<Sequence, VersionPtr> versions_;  // of this run
  VersionInfo announced_;
  std::shared_ptr<const TensorTable> announced_table_;
  std::optional<Error> error_;
  std::vector<WorkerStatus> workers_;
  msg::Counters ended_;  // of the sessions that are gone
  std::map<TransferId, std::unique_ptr<Session>> sessions_;
  Timer ticker_;
};

}  // namespace weightcast
