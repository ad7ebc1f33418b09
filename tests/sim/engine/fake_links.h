#pragma once

#include "member/job_runner.h"
#include "member/transfer_io.h"
#include "world.h"

namespace weightcast::sim {

// What the fakes of one transfer need of the member that they are part of.
struct FakeHost {
  using Connected = std::function<void(std::unique_ptr<Connection>)>;

  const Context& context;
  World& world;
  double rate = 0;
  // Sends so many bytes to that member, and says when the last has arrived.
  std::function<Clock::time_point(Rank, std::size_t)> book;
  // A link to that member, for the same transfer. As DialPeer. A call back names the link that
  // waits for it.
  std::function<std::shared_ptr<void>(Rank, TransferId, std::optional<std::uint64_t>, Connected)>
      dial;
  std::function<bool(Rank)> answers;  // its host accepts this member's calls
  std::function<bool(Rank)> reads;    // what is sent to it
  std::function<bool()> disk_fails;
  std::function<bool()> damages;  // what it receives
  Task on_store_changed;
};

// All links run on one thread, and a codec's memory for each chunk would double the time of a run.
Cursor& link_cursor();

// A call that is tried every `period` for as long as its host is silent. It ends with the result.
std::shared_ptr<void> fake_call(Scheduler& loop, Seconds period, Seconds timeout,
                                std::function<bool()> is_silent,
                                std::function<void(bool answered)> then);

// Stands in for SocketLinks. Each link carries its chunks on one fake connection.
class FakeLinks final : public LinkIo {
 public:
  FakeLinks(const FakeHost& host, TransferId id, JobRunner& jobs)
      : host_(host), id_(id), jobs_(jobs) {}

  void accept(Rank rank, std::unique_ptr<Connection> connection);
  void accept_call_back(std::uint64_t link, std::unique_ptr<Connection> connection);

  void serve(std::shared_ptr<ChunkStore> store, OnLink on_link) override;
  std::unique_ptr<InboundLink> connect(Rank upstream, InboundLink::Handlers handlers) override;
  std::unique_ptr<InboundLink> await_call(const msg::CallBack& call,
                                          InboundLink::Handlers handlers) override;
  void call_back(const msg::CallBack& call) override;
  void stop_serving() override { early_callers_.clear(); }

 private:
  const FakeHost& host_;
  TransferId id_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> chunks_;
  OnLink on_link_;
  std::map<std::uint64_t, std::weak_ptr<FakeHost::Connected>> awaited_;
  std::map<Rank, std::shared_ptr<void>> call_backs_;
  std::vector<std::pair<Rank, std::unique_ptr<Connection>>> early_callers_;
};

}  // namespace weightcast::sim
