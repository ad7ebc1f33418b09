#pragma once

#include <functional>
#include <map>
#include <memory>

#include "member/transfer_io.h"
#include "plan/needs.h"

namespace weightcast {

// The receiving side of a member. It keeps a link open to each upstream from which it needs
// something, reopens links that break, and asks again for chunks that arrive damaged. Its caller
// speaks only of bytes and digests: whether bytes are asked for as a delta is decided here.
class Fetcher : Pinned {
 public:
  struct Handlers {
    std::function<void(const Delivery&)> on_delivery;
    std::function<void()> on_digests_recorded;
    OnError on_error;
  };

  // Must live as long as the jobs of `io`.
  Fetcher(const Context& context, TransferIo& io, std::shared_ptr<ChunkStore> store,
          Handlers handlers);
  ~Fetcher();

  // Links that the new routes leave as they were stay open.
  void set_routes(std::vector<Route> routes);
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

  void ask_for(Part part, const ChunkList& chunks);
  void open_links();
  void open_link(Rank rank);
  void on_digests(Rank rank, const msg::Digests& answer);
  void on_delivery(Rank rank, const Delivery& delivery);
  void on_broken(Rank rank, const Error& error, Seconds least_pause);
  void note_progress(Rank rank);

  const Context& context_;
  TransferIo& io_;
  std::shared_ptr<ChunkStore> store_;
  std::size_t most_links_;
  Handlers handlers_;
  Needs needs_;
  std::vector<Route> routes_;
  std::map<Rank, std::unique_ptr<Upstream>> upstreams_;
  std::map<ChunkId, int> times_damaged_;
  bool prefers_deltas_ = false;
  IndexSet tried_as_delta_;
  bool stopped_ = false;
};

}  // namespace weightcast
