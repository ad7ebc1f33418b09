// What a Timeline shows of the messages that rank 0 gets. Both do nothing unless there is one.
#pragma once

#include "coordinator/transfer_state.h"

namespace weightcast {

void trace_message(const TransferState& state, Rank rank, const Message& message);
void trace_start(const TransferState& state);

}  // namespace weightcast
