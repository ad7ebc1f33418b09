#pragma once

#include "agent/service.h"

namespace weightcast {

// Answers one caller in weightcast's own protocol, from the exports or from the cache, until it
// hangs up or falls silent. That ends this with Failure (network).
[[noreturn]] void serve_caller(const std::shared_ptr<AgentService>& service, const Channel& channel,
                               const std::string& caller, const WaitLimits& wait);

}  // namespace weightcast
