// Batches that the receiver reads out of the sender's memory. The sender offers each on the
// channel, and keeps its slot until the receiver says that it has taken it. So when the fabric
// fails, all that was not taken is still there, and the stream goes on over TCP without its owner
// noticing.
//
// Only the receiver decides to fall back. A slot whose read has timed out is never used again,
// because both ends then close their link.
#pragma once

#include <functional>

#include "transport/rdma/cards.h"
#include "transport/transport.h"
#include "transport/transport_stats.h"

namespace weightcast {

struct RdmaTerms {
  const Card& card;
  std::uint32_t batch_bytes;
  std::uint32_t slots;
  TransportStats& stats;
  // Hears, once, why the stream goes on over TCP, and whether RDMA had worked before. A peer's
  // death breaks the fabric too, so this waits until the peer has shown that it is there. It may
  // throw.
  std::function<void(const Error&, bool midway)> on_fallback;
};

// Answers a bid, and returns once the receiver has tried the path.
std::unique_ptr<BatchSender> open_rdma_sender(const Channel& channel, const RdmaTerms& terms,
                                              const msg::Bid& bid, const WaitLimits& wait);

inline constexpr Seconds kLongestTrial{10};

struct RdmaReading {
  std::string peer;          // for messages
  std::uint32_t stream = 0;  // of its link
  Seconds trial{};           // for connecting; at most kLongestTrial
  Seconds deadline{};        // the fabric is given up when no read ends for so long
};

// Adds a bid to `request`, and returns once it has tried the path.
std::unique_ptr<BatchReceiver> open_rdma_receiver(const Channel& channel, const RdmaTerms& terms,
                                                  const RdmaReading& reading,
                                                  const msg::OpenStream& request,
                                                  const WaitLimits& wait);

}  // namespace weightcast
