#include "transport/transports.h"

#include "base/system.h"
#include "codec/compressor.h"
#include "core/limits.h"
#include "transport/rdma/fabric_link.h"
#include "transport/rdma/rdma_stream.h"
#include "transport/tcp/tcp_stream.h"

namespace weightcast {
namespace {

// A pool has at least two slots, so that one is loaded while the other is read.
constexpr std::uint32_t kPoolBytes = 16 << 20;
// A card that works connects in milliseconds. Unless the user insists, TCP is not kept waiting
// long.
constexpr Seconds kShortTrial{2};
// Longer than a card takes to give up by itself, which tells more.
constexpr Seconds kLongestRead{5};

std::uint32_t most_slots(std::uint32_t batch_bytes) {
  return std::clamp(kPoolBytes / batch_bytes, 2U, FabricLink::kMostReads);
}

msg::Fallback placed(msg::Fallback fallback) {
  fallback.why = on_host(std::move(fallback.why), local_host_name());
  return fallback;
}

}  // namespace

void require_encryptable(Transport transport) {
  if (transport == Transport::rdma || transport == Transport::nccl)
    fail(ErrorCode::usage, fmt::format("--tls cannot encrypt --transport {}", to_string(transport)),
         "leave out one of them");
}

std::shared_ptr<Transports> Transports::of(const TransferOptions& options, Seconds peer_timeout) {
  return std::make_shared<Transports>(Wishes{options.transport, options.rdma_devices,
                                             options.buffers, peer_timeout, options.compress});
}

const CardChoice& Transports::probe() {
  std::call_once(probed_, [&] {
    if (wishes_.transport == Transport::tcp) {
      choice_.otherwise = {make_error(ErrorCode::transport, "TCP was asked for", ""), true};
    } else {
      choice_ = CardChoice::make({.names = wishes_.rdma_devices, .required = required()});
    }
    if (choice_.otherwise) choice_.otherwise = placed(*choice_.otherwise);
  });
  if (required() && choice_.otherwise) throw Failure(choice_.otherwise->why);
  return choice_;
}

std::size_t Transports::cards_towards(bool this_machine) {
  return probe().towards(this_machine).size();
}

std::optional<msg::Fallback> Transports::failure_of(const Path& path) {
  const std::scoped_lock lock(mutex_);
  const auto found = failed_.find(path);
  return found == failed_.end() ? std::nullopt : std::optional(found->second);
}

std::unique_ptr<BatchReceiver> Transports::open_receiver(const Channel& channel,
                                                         const Opening& opening,
                                                         const WaitLimits& wait) {
  const std::vector<const Card*> cards = probe().towards(channel.is_loopback());
  const Card* card = cards.empty() ? nullptr : cards[opening.stream % cards.size()];
  const Path path{opening.peer, card == nullptr ? "" : card->name};
  auto fallback = card == nullptr ? choice_.otherwise : failure_of(path);
  if (!fallback && channel.is_encrypted()) {
    fallback = placed({make_error(ErrorCode::transport, "TLS cannot encrypt RDMA",
                                  "pass --transport tcp, or leave out --tls at both ends")});
    if (required()) throw Failure(fallback->why);
  }
  msg::OpenStream request{
      .batch_bytes = opening.batch_bytes,
      .compression_version = wishes_.compress == Compression::never ? 0U : codec::kFormatVersion,
      .compress_always = wishes_.compress == Compression::always};
  if (fallback) {
    if (wishes_.transport != Transport::tcp) stats.note(*fallback);
    request.otherwise = *fallback;
    channel.send(request, wait);
    return make_tcp_receiver(channel, opening.batch_bytes, stats);
  }

  // Once RDMA has started, a card that fails is no reason to fail, whichever stream finds it out.
  const bool must_start = required() && stats.rdma == 0;
  const auto on_fallback = [this, path, must_start](const Error& why, bool midway) {
    if (must_start && !midway) throw Failure(why);
    stats.note({why});
    const std::scoped_lock lock(mutex_);
    failed_.emplace(path, msg::Fallback{why});
  };
  const std::uint32_t reads =
      wishes_.buffers == 0 ? opening.reads : std::min(opening.reads, wishes_.buffers);
  return open_rdma_receiver(channel,
                            {*card, opening.batch_bytes,
                             std::min(reads, most_slots(opening.batch_bytes)), stats, on_fallback},
                            {.peer = opening.peer,
                             .stream = opening.stream,
                             .trial = must_start ? kLongestTrial : kShortTrial,
                             .deadline = std::min(kLongestRead, wishes_.peer_timeout / 2)},
                            request, wait);
}

Compression Transports::compression_for(const msg::OpenStream& request) const {
  if (request.compression_version < codec::kFormatVersion || wishes_.compress == Compression::never)
    return Compression::never;
  return request.compress_always ? Compression::always : wishes_.compress;
}

std::unique_ptr<BatchSender> Transports::open_sender(const Channel& channel,
                                                     const msg::OpenStream& request,
                                                     const WaitLimits& wait) {
  const std::uint32_t bytes = request.batch_bytes;
  const auto& bid = request.bid;
  if (bytes == 0 || bytes > limits::kLargestChunk ||
      (bid && (channel.is_encrypted() || bid->slots == 0 || bid->slots > most_slots(bytes)))) {
    fail_protocol("an impossible stream was asked for");
  }
  const CardChoice& choice = probe();
  const Card* card = bid ? choice.answering(*bid, channel.is_loopback()) : nullptr;
  if (bid && card != nullptr) {
    const auto on_fallback = [this](const Error& why, bool /*midway*/) { stats.note({why}); };
    return open_rdma_sender(channel, {*card, bytes, bid->slots, stats, on_fallback}, *bid, wait);
  }

  // Where only one end has a card, that end did not expect TCP.
  msg::Fallback fallback = choice.otherwise.value_or(msg::Fallback{request.otherwise.why});
  if (bid && !choice.otherwise) fallback = placed({choice.why_none_answers(*bid)});
  if (wishes_.transport != Transport::tcp) stats.note(fallback);
  if (bid) channel.send(fallback, wait);
  return make_tcp_sender(channel, bytes, stats);
}

}  // namespace weightcast
