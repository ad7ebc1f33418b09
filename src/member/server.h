#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>

#include "core/supply.h"
#include "member/job_runner.h"
#include "net/socket.h"
#include "store/chunk_store.h"
#include "wire/frame.h"
#include "wire/opening.h"

namespace weightcast {

// The supplying side of a member. It gives any receiver whatever that one wants, as soon as it is
// held here. A slow receiver takes a thread and its buffers, and reads from the page cache.
class Server {
 public:
  struct Handlers {
    std::function<void(const ChunkList&)> on_digests_wanted;  // that are not known yet
    std::function<void()> on_digests_taken;                   // sending has hashed own chunks
    std::function<void(const Error&)> on_error;               // a held chunk cannot be read
  };

  // Must live as long as `jobs`.
  Server(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
         Handlers handlers);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  void accept(const Introduction& introduction, Socket socket);
  // This member can now give that part of these chunks.
  void offer(Part part, const ChunkList& chunks);
  std::vector<Flow> take_flows();
  void stop();

 private:
  struct OutboundLink;
  using LinkId = std::pair<Rank, std::uint64_t>;

  void on_message(OutboundLink& link, const Envelope& envelope);
  void give(OutboundLink& link, Part part, const ChunkList& chunks);
  void start_stream(OutboundLink& link, LinkId id, Socket socket);

  const Context& context_;
  JobRunner& jobs_;
  std::shared_ptr<ChunkStore> store_;
  Handlers handlers_;
  std::array<Holdings, 2> holdings_;  // by Part
  std::map<LinkId, std::unique_ptr<OutboundLink>> links_;
  bool stopped_ = false;
};

}  // namespace weightcast
