#pragma once

#include "engine/blocking_client.h"
#include "weightcast/group.h"

namespace weightcast {

// An ordinary broadcast between stores in memory. Its files are a version's items, and one more
// that lists those.
TensorBroadcast run_tensor_broadcast(BlockingClient& member, const TensorSource& source,
                                     const TransferOptions& options);

}  // namespace weightcast
