// What an agent answers over HTTP: the export routes, /healthz and /metrics.
#pragma once

#include "agent/http_server.h"
#include "origin/exports.h"
#include "origin/remote.h"

namespace weightcast {

// Thread-safe.
struct AgentCounts {
  ServingCounts own;  // over our own protocol
  std::atomic<std::uint64_t> http_requests = 0;
  std::atomic<std::uint64_t> http_refusals = 0;
  std::atomic<std::uint64_t> http_bytes = 0;
  std::atomic<std::uint64_t> turned_away = 0;
  std::atomic<std::uint64_t> connections = 0;
};

// The export routes have no way to prove a token, so they answer only if `open`. The response
// borrows `counts`. Blocks, and calls `check` all the while, which throws to end the call.
WebResponse answer_route(const WebRequest& request, const Exports& exports, bool open,
                         AgentCounts& counts, const std::function<void()>& check);

}  // namespace weightcast
