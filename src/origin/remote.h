// An origin that another weightcast reads for us: an agent, or a pull's proxy. Both ends are here.
#pragma once

#include <atomic>

#include "net/channel.h"
#include "origin/origin.h"
#include "transport/transports.h"

namespace weightcast {

// Called on the reader's thread, each time that it needs a connection.
using Dial = std::function<Channel(const WaitLimits&)>;

// `root` is a path at the other end. It gives digests if that end has the files on a disk. With
// `on_receipt`, that end is a cache.
std::shared_ptr<Origin> make_remote_origin(
    std::string name, std::string root, Dial dial, bool gives_digests,
    std::shared_ptr<Transports> transports,
    std::function<void(const msg::CacheReceipt&)> on_receipt = {});

// An agent's port. The token is looked for only when it is first needed. An agent that asks for
// none is taken at its word, as any HTTP server is, unless `tls` is set.
Dial dial_agent(std::string host, std::uint16_t port, std::function<std::string()> token, bool tls);
Dial dial_agent(std::function<std::vector<Endpoint>(const WaitLimits&)> find,
                std::function<std::string()> token, bool tls);

struct ServingCounts {
  std::atomic<std::uint64_t> listings = 0;
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> refusals = 0;
  ByteCounter sent;
};

struct ServingHandlers {
  // Turns a root that the caller names into an origin, or throws.
  std::function<std::shared_ptr<Origin>(const std::string&)> locate;
  std::function<void(const Error&)> on_refusal;  // optional, as is the next
  // For any other request. What it throws is the answer. Its limits keep the caller waiting.
  std::function<void(const Message&, const WaitLimits&)> on_other;
};

// Answers one caller until it hangs up or falls silent, which ends this with Failure (network).
[[noreturn]] void serve_origin(const Channel& channel, Transports& transports,
                               const ServingHandlers& handlers, ServingCounts& counts,
                               const WaitLimits& wait);

}  // namespace weightcast
