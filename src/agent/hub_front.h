#pragma once

#include "agent/http_server.h"
#include "agent/service.h"

namespace weightcast {

// Answers as the Hugging Face Hub does, with files from the cache. It asks the Hub only with the
// request's own token. Blocks. The response borrows `service` and `wait`.
WebResponse answer_as_hub(AgentService& service, const WebRequest& request,
                          const std::string& caller, const WaitLimits& wait);

}  // namespace weightcast
