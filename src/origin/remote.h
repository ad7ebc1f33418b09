// An origin that another weightcast reads for us: an agent, or a pull's proxy. Both ends are here.
#pragma once

#include <atomic>

#include "net/channel.h"
#include "origin/origin.h"
#include "transport/transports.h"

namespace weightcast {

// Called on the reader's thread, each time that it needs a connection.
using Dial = std::function<Channel(const WaitLimits&)>;

// `root` is a path at the other end. It gives digests if that end has the files on a disk.
std::shared_ptr<Origin> make_remote_origin(std::string name, std::string root, Dial dial,
                                           bool gives_digests,
                                           std::shared_ptr<Transports> transports);

// An agent's port. The token is looked for only when it is first needed. An agent that asks for
// none is taken at its word, as any HTTP server is, unless `tls` is set.
Dial dial_agent(std::string host, std::uint16_t port, std::function<std::string()> token, bool tls);

struct ServingCounts {
  std::atomic<std::uint64_t> listings = 0;
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> refusals = 0;
  ByteCounter sent;
};

// Answers one caller until it hangs up or falls silent, which ends this with Failure (network).
// `locate` turns a root that the caller names into an origin, or throws.
[[noreturn]] void serve_origin(
    const Channel& channel, Transports& transports,
    const std::function<std::shared_ptr<Origin>(const std::string&)>& locate, ServingCounts& counts,
    const WaitLimits& wait, const std::function<void(const Error&)>& on_refusal = {});

}  // namespace weightcast
