// Batches on the channel itself. The kernel's window is the receiver's credit.
#pragma once

#include <cstdint>
#include <memory>

#include "transport/transport.h"
#include "transport/transport_stats.h"

namespace weightcast {

// `stats` must outlive what these return.
std::unique_ptr<BatchSender> make_tcp_sender(const Channel& channel, std::uint32_t batch_bytes,
                                             TransportStats& stats);
// It passes over batches that are offered in a pool, since their sender will send them again.
std::unique_ptr<BatchReceiver> make_tcp_receiver(const Channel& channel, std::uint32_t batch_bytes,
                                                 TransportStats& stats);

}  // namespace weightcast
