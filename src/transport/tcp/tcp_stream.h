// Batches on the channel itself. The kernel's window is the receiver's credit.
#pragma once

#include <cstdint>
#include <memory>

#include "transport/ledger.h"
#include "transport/transport.h"

namespace weightcast {

// `ledger` must outlive what these return.
std::unique_ptr<BatchSender> make_tcp_sender(const Channel& channel, std::uint32_t batch_bytes,
                                             Ledger& ledger);
// It passes over batches that are offered in a pool, since their sender will send them again.
std::unique_ptr<BatchReceiver> make_tcp_receiver(const Channel& channel, std::uint32_t batch_bytes,
                                                 Ledger& ledger);

}  // namespace weightcast
