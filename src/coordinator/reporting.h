// What the members are told of a transfer, while it runs and when it has ended.
#pragma once

#include "coordinator/transfer_state.h"

namespace weightcast {

Progress make_progress(const TransferState& state);
// `error` is why the job as a whole has failed.
Report make_report(const TransferState& state, const std::optional<Error>& error);

}  // namespace weightcast
