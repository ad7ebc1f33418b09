#include "engine/exchange/inlet.h"

#include <algorithm>

#include "base/system.h"
#include "engine/parallelism.h"

namespace weightcast {
namespace {

constexpr std::size_t kWantsPerMessage = 65'536;
constexpr Seconds kLongestDial{10};

Delivery store_batch(Assembler& assembler, const Batch& batch, Cursor& cursor, Activity& activity) {
  const auto using_disk = activity.use_disk();
  Delivery delivery;
  std::span<const char> payload = batch.payload;
  for (const ChunkHeader& header : batch.headers) {
    activity.pulse();
    const auto arrival = assembler.accept(header, payload.first(header.length), cursor);
    if (arrival == Assembler::Arrival::stored) delivery.stored.push_back(header.chunk);
    if (arrival == Assembler::Arrival::damaged) delivery.damaged.push_back(header.chunk);
    payload = payload.subspan(header.length);
  }
  return delivery;
}

void receive_batches(Depot& depot, StreamGate& gate, BatchReceiver& receiver,
                     const Patience& patience, const std::function<void(Delivery)>& deliver) {
  const Meter::During waiting(Meter::Phase::parent);
  Cursor cursor;
  for (Clock::time_point turn; gate.wait_until(turn);) {
    const auto next = receiver.receive(patience);
    if (!std::holds_alternative<Batch>(next)) fail_unexpected_message();
    const auto& batch = std::get<Batch>(next);
    if (!depot.takes_batches || std::ranges::any_of(batch.headers, [&](const ChunkHeader& header) {
          return header.chunk >= depot.layout.chunk_count() || depot.owns(header.chunk);
        }))
      fail_unexpected_message();
    depot.bytes_received += batch.payload.size();
    const Clock::time_point began = Clock::now();
    deliver(store_batch(depot.assembler(), batch, cursor, patience.activity));
    gate.count(batch.payload.size(), Clock::now() - began);
    turn = depot.receiving.book(batch.payload.size(), Clock::now());
  }
}

}  // namespace

Inlet::Inlet(const Context& context, Background& background, std::shared_ptr<Depot> depot,
             const Introduction& introduction, Handlers handlers)
    : context_(context),
      background_(background),
      depot_(std::move(depot)),
      introduction_(introduction),
      handlers_(std::move(handlers)),
      scope_(context.loop) {
  dial(context.ways_to(introduction.to), &Inlet::open_control);
}

Inlet::~Inlet() {
  gate_->close();
  if (control_) control_->drop();
}

void Inlet::dial(std::vector<Endpoint> endpoints, void (Inlet::*then)(Socket, const Endpoint&)) {
  dialers_.emplace_back(
      context_.loop, context_.membership.credentials, std::move(endpoints), introduction_,
      std::min(context_.options.peer_timeout, kLongestDial),
      Dialer::Handlers{.on_connected =
                           [this, then](Socket socket, const Endpoint& at) {
                             (this->*then)(std::move(socket), at);
                           },
                       .on_failed = [this](const Error& error) { broken(error); }});
}

void Inlet::open_control(Socket socket, const Endpoint& endpoint) {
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
  add_streams(streams_at_first(depot_->transports->cards_towards(is_loopback_ip(endpoint.ip)),
                               depot_->options));
  handlers_.on_open();
}

void Inlet::add_streams(std::size_t in_all) {
  for (; streams_ < in_all; ++streams_) dial({endpoint_}, &Inlet::open_stream);
}

void Inlet::widen() {
  if (streams_ == 0 || gate_->streams() != streams_) return;
  const std::size_t wanted = streams_when_busy(streams_, usable_cores(), depot_->options);
  if (wanted == streams_) return;
  context_.debug("the CPU is the limit: {} streams from {}", wanted,
                 describe(context_.roster, introduction_.to));
  add_streams(wanted);
}

Flow Inlet::take_flow() {
  if (gate_->take_saturation()) {
    depot_->saturated = true;
    widen();
  }
  return gate_->take_flow();
}

void Inlet::open_stream(Socket socket, const Endpoint& /*endpoint*/) {
  const Transports::Opening opening{.peer = describe(context_.roster, introduction_.to),
                                    .batch_bytes = depot_->layout.granularity().batch_bytes,
                                    .stream = static_cast<std::uint32_t>(gate_->streams())};
  background_.run_stream(
      [depot = depot_, gate = gate_,
       channel = gate_->attach(std::move(socket), context_.options.peer_timeout), opening,
       post = background_.poster(), on_delivery = handlers_.on_delivery](Activity& activity) {
        // A supplier may have nothing to send for long. The control connection watches over it, and
        // the kernel over this stream's path.
        const Patience patience{Seconds::max(), activity, [] {}};
        const auto receiver = depot->transports->open_receiver(*channel, opening, patience);
        receive_batches(*depot, *gate, *receiver, patience, [&](Delivery delivery) {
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

void Inlet::want(Part part, const ChunkList& chunks, bool withdrawn) {
  if (!control_) return;
  for (const ChunkList& page : in_pages(chunks, kWantsPerMessage)) {
    control_->send(0, msg::Want{.part = part, .chunks = to_runs(page), .withdrawn = withdrawn});
  }
}

void Inlet::broken(const Error& error) const {
  // A copy, because the handler destroys this Inlet.
  const auto on_broken = handlers_.on_broken;
  on_broken(error);
}

}  // namespace weightcast
