#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "transport/rdma/cards.h"
#include "transport/transport.h"
#include "transport/transport_stats.h"
#include "weightcast/options.h"

namespace weightcast {

// Throws Failure (usage) unless TLS can carry the transport that the user has named.
void require_encryptable(Transport transport);

// One member's point-to-point transports, for one transfer or for an agent's life. It agrees on the
// best with the other end of each stream. Thread-safe, and it must outlive its streams.
class Transports {
 public:
  struct Wishes {
    Transport transport = Transport::automatic;
    std::vector<std::string> rdma_devices;
    std::uint32_t buffers = 0;
    Seconds peer_timeout{60};
    Compression compress = Compression::automatic;
  };
  struct Opening {
    std::string peer;  // for messages, and for remembering which paths have failed
    std::uint32_t batch_bytes = 0;
    std::uint32_t stream = 0;  // of those to this peer. They take the cards in turn
    std::uint32_t reads = 16;  // in flight at most
  };

  explicit Transports(Wishes wishes) : wishes_(std::move(wishes)) {}
  static std::shared_ptr<Transports> of(const TransferOptions& options, Seconds peer_timeout);

  // Looks for cards, unless that has been done. Blocks, as all that follows does until it has been
  // called. Throws Failure (transport) if the user asked for RDMA and there is none.
  const CardChoice& probe();
  // How many streams it takes to use them all.
  std::size_t cards_towards(bool this_machine);

  // If the user asked for RDMA and that does not reach the peer, receiving throws Failure
  // (transport).
  std::unique_ptr<BatchReceiver> open_receiver(const Channel& channel, const Opening& opening,
                                               const WaitLimits& wait);
  // `request` is the first that the receiver has said.
  std::unique_ptr<BatchSender> open_sender(const Channel& channel, const msg::OpenStream& request,
                                           const WaitLimits& wait);

  // What the sender of that stream does, given the wishes of both ends.
  [[nodiscard]] Compression compression_for(const msg::OpenStream& request) const;

  TransportStats stats;

 private:
  using Path = std::pair<std::string, std::string>;  // a peer, and our card

  [[nodiscard]] bool required() const { return wishes_.transport == Transport::rdma; }
  [[nodiscard]] std::optional<msg::Fallback> failure_of(const Path& path);

  const Wishes wishes_;
  std::once_flag probed_;
  CardChoice choice_;
  std::mutex mutex_;
  // So that a broken fabric costs its deadline once, and not on every stream.
  std::map<Path, msg::Fallback> failed_;
};

}  // namespace weightcast
