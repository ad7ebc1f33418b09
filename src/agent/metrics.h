#pragma once

#include "agent/service.h"

namespace weightcast {

// In Prometheus's text format. Blocks, and throws Failure.
std::string metrics_of(const AgentService& service, const WaitLimits& wait);

}  // namespace weightcast
