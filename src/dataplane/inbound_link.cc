#include "dataplane/inbound_link.h"

#include <algorithm>

#include "base/system.h"
#include "engine/parallelism.h"

namespace weightcast {
namespace {

constexpr std::size_t kWantsPerMessage = 65'536;
constexpr Seconds kLongestDial{10};

Delivery store_batch(FileSink& sink, const Batch& batch, Cursor& cursor, IoWatchdog& watchdog) {
  const auto using_disk = watchdog.use_disk();
  Delivery delivery;
  std::span<const char> payload = batch.payload;
  for (const ChunkHeader& header : batch.headers) {
    watchdog.heartbeat();
    const auto arrival = sink.accept(header, payload.first(header.length), cursor);
    if (arrival == FileSink::Arrival::stored) delivery.stored.push_back(header.chunk);
    if (arrival == FileSink::Arrival::damaged) delivery.damaged.push_back(header.chunk);
    payload = payload.subspan(header.length);
  }
  return delivery;
}

void receive_batches(ChunkStore& store, StreamGate& gate, BatchReceiver& receiver,
                     const WaitLimits& wait, const std::function<void(Delivery)>& deliver) {
  const Meter::During waiting(Meter::Phase::parent);
  Cursor cursor;
  for (Clock::time_point turn; gate.wait_until(turn);) {
    const auto next = receiver.receive(wait);
    if (!std::holds_alternative<Batch>(next)) fail_unexpected_message();
    const auto& batch = std::get<Batch>(next);
    if (!store.takes_batches || std::ranges::any_of(batch.headers, [&](const ChunkHeader& header) {
          return header.chunk >= store.layout.chunk_count() || store.owns(header.chunk);
        }))
      fail_unexpected_message();
    store.bytes_received += batch.payload.size();
    const Clock::time_point began = Clock::now();
    deliver(store_batch(store.sink(), batch, cursor, wait.watchdog));
    gate.count(batch.payload.size(), Clock::now() - began);
    turn = store.receiving.book(batch.payload.size(), Clock::now());
  }
}

}  // namespace

InboundLink::InboundLink(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
                         const Introduction& introduction, Handlers handlers)
    : context_(context),
      jobs_(jobs),
      store_(std::move(store)),
      introduction_(introduction),
      handlers_(std::move(handlers)),
      scope_(context.loop) {
  dial(context.ways_to(introduction.to), &InboundLink::open_control);
}

InboundLink::~InboundLink() {
  gate_->close();
  if (control_) control_->drop();
}

void InboundLink::dial(std::vector<Endpoint> endpoints,
                       void (InboundLink::*then)(Socket, const Endpoint&)) {
  dialers_.emplace_back(
      context_.loop, context_.membership.credentials, std::move(endpoints), introduction_,
      std::min(context_.options.peer_timeout, kLongestDial),
      Dialer::Handlers{.on_connected =
                           [this, then](Socket socket, const Endpoint& at) {
                             (this->*then)(std::move(socket), at);
                           },
                       .on_failed = [this](const Error& error) { broken(error); }});
}

void InboundLink::open_control(Socket socket, const Endpoint& endpoint) {
  context_.debug("taking from {} at {}", describe(context_.roster, introduction_.to),
                 endpoint.text());
  control_ =
      std::make_unique<Connection>(context_.loop, std::move(socket), context_.options.peer_timeout);
  control_->start({.on_message =
                       [this, on_digests = handlers_.on_digests](const Envelope& envelope) {
                         if (std::holds_alternative<msg::Widen>(envelope.message)) {
                           widen();
                           return;
                         }
                         const auto* digests = std::get_if<msg::Digests>(&envelope.message);
                         if (digests == nullptr) fail_unexpected_message();
                         on_digests(*digests);
                       },
                   .on_lost = [this](const Error& error) { broken(error); }});
  introduction_.purpose = Purpose::bulk;
  endpoint_ = endpoint;
  add_streams(streams_at_first(store_->transports->cards_towards(is_loopback_ip(endpoint.ip)),
                               store_->options));
  handlers_.on_open();
}

void InboundLink::add_streams(std::size_t in_all) {
  for (; streams_ < in_all; ++streams_) dial({endpoint_}, &InboundLink::open_stream);
}

void InboundLink::widen() {
  if (streams_ == 0 || gate_->streams() != streams_) return;
  const std::size_t wanted = streams_when_busy(streams_, usable_cores(), store_->options);
  if (wanted == streams_) return;
  context_.debug("the CPU is the limit: {} streams from {}", wanted,
                 describe(context_.roster, introduction_.to));
  add_streams(wanted);
}

Flow InboundLink::take_flow() {
  if (gate_->take_saturation()) {
    store_->saturated = true;
    widen();
  }
  return gate_->take_flow();
}

void InboundLink::open_stream(Socket socket, const Endpoint& /*endpoint*/) {
  const Transports::Opening opening{.peer = describe(context_.roster, introduction_.to),
                                    .batch_bytes = store_->layout.granularity().batch_bytes,
                                    .stream = static_cast<std::uint32_t>(gate_->streams())};
  jobs_.run_stream(
      [store = store_, gate = gate_,
       channel = gate_->attach(std::move(socket), context_.options.peer_timeout), opening,
       post = jobs_.poster(), on_delivery = handlers_.on_delivery](IoWatchdog& watchdog) {
        // A upstream may have nothing to send for long. The control connection watches over it, and
        // the kernel over this stream's path.
        const WaitLimits wait{Seconds::max(), watchdog, [] {}};
        const auto receiver = store->transports->open_receiver(*channel, opening, wait);
        receive_batches(*store, *gate, *receiver, wait, [&](Delivery delivery) {
          post([on_delivery, delivery = std::move(delivery)] { on_delivery(delivery); });
        });
      },
      [this, while_alive = scope_.poster(), on_error = handlers_.on_error](const Error& error) {
        if (error.code == ErrorCode::network || error.code == ErrorCode::protocol) {
          while_alive([this, error] { broken(error); });
        } else {
          on_error(error);
        }
      });
}

void InboundLink::want(Part part, const ChunkList& chunks, bool withdrawn) {
  if (!control_) return;
  for (const ChunkList& page : in_pages(chunks, kWantsPerMessage)) {
    control_->send(0, msg::Want{.part = part, .chunks = to_runs(page), .withdrawn = withdrawn});
  }
}

void InboundLink::broken(const Error& error) const {
  // A copy, because the handler destroys this InboundLink.
  const auto on_broken = handlers_.on_broken;
  on_broken(error);
}

}  // namespace weightcast
