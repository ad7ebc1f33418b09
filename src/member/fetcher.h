#pragma once

#include <functional>
#include <map>
#include <memory>

#include "member/transfer_io.h"
#include "plan/needs.h"

namespace weightcast {

// The receiving side of a member. It keeps a link open to each upstream from which it needs
// something, reopens links that break, and asks again for chunks that arrive damaged. An upstream
// that does not answer is asked to call back. Its caller speaks only of bytes and digests: whether
// bytes are asked for as a delta is decided here.
class Fetcher : Pinned {
 public:
  struct Handlers {
    Send send;  // to the coordinator
    std::function<void(const Delivery&)> on_delivery;
    std::function<void()> on_digests_recorded;
    OnError on_error;
  };

  // Must live as long as the jobs of `io`.
  Fetcher(const Context& context, LinkIo& io, std::shared_ptr<ChunkStore> store, std::uint64_t plan,
          Handlers handlers);
  ~Fetcher();

  // Links that the new routes leave as they were stay open.
  void set_routes(std::vector<Route> routes, bool newest_first);
  // From now on each chunk is first asked for as a delta.
  void prefer_deltas();
  [[nodiscard]] bool wants_delta(ChunkId chunk) const {
    return prefers_deltas_ && !tried_as_delta_.contains(chunk);
  }
  void need(Part part, const ChunkList& chunks);
  void satisfied(Part part, const ChunkList& chunks);
  // Their bytes will come another way.
  void withdraw(const ChunkList& chunks);
  // Closes the links from which nothing is needed now.
  void close_idle_links();
  [[nodiscard]] std::vector<Rank> upstreams() const;
  // One for each upstream in use.
  std::vector<Flow> take_flows();
  void stop();

 private:
  struct Upstream;

  void ask(InboundLink* link, Part part, const ChunkList& chunks, bool withdrawn = false) const;
  void ask_for(Part part, const ChunkList& chunks);
  void open_links();
  void open_link(Rank rank);
  void ask_to_call_back(Rank rank);
  void attempt(Rank rank, bool reversed);
  void on_open(Rank rank, std::uint64_t id);
  void on_attempt_ended(Rank rank, std::uint64_t id, const Error& error);
  void on_digests(Rank rank, const msg::Digests& answer);
  void on_delivery(Rank rank, const Delivery& delivery);
  void on_broken(Rank rank, const Error& error, Seconds least_pause);
  void note_progress(Rank rank);

  const Context& context_;
  LinkIo& io_;
  std::shared_ptr<ChunkStore> store_;
  std::uint64_t plan_;
  std::size_t most_links_;
  Handlers handlers_;
  Needs needs_;
  std::vector<Route> routes_;
  std::map<Rank, std::unique_ptr<Upstream>> upstreams_;
  std::map<ChunkId, int> times_damaged_;
  bool prefers_deltas_ = false;
  IndexSet tried_as_delta_;
  bool newest_first_ = false;
  std::uint64_t attempts_ = 0;
  bool stopped_ = false;
};

}  // namespace weightcast
