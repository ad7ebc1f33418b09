#pragma once

#include <cstdint>
#include <memory>

#include "base/fd.h"
#include "transport/transport.h"
#include "weightcast/report.h"

namespace weightcast {

// `socket` is connected and blocking. The kernel's window is the receiver's credit. The sender
// gives up when the peer takes no byte for `patience`.
std::unique_ptr<BatchSender> make_tcp_sender(Fd socket, std::uint32_t batch_bytes,
                                             Seconds patience);
std::unique_ptr<BatchReceiver> make_tcp_receiver(Fd socket, std::uint32_t batch_bytes);

}  // namespace weightcast
