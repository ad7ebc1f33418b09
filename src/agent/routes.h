// What an agent answers over HTTP: the export routes, /healthz and /metrics.
#pragma once

#include "agent/http_server.h"
#include "agent/service.h"

namespace weightcast {

// The export routes have no way to prove a token, so they answer only if the agent is open. The
// response borrows `service`. Blocks, and calls the limits' check all the while.
WebResponse answer_route(const WebRequest& request, AgentService& service, const WaitLimits& wait);

}  // namespace weightcast
