#include "dataplane/links.h"

#include "core/parallelism.h"
#include "transport/chunk_sender.h"

namespace weightcast {
namespace {

constexpr Seconds kLongestDial{10};

// One stream's thread, at the receiver.
void receive_batches(ChunkStore& store, StreamGate& gate, BatchReceiver& receiver,
                     const WaitLimits& wait, const std::function<void(Delivery)>& deliver) {
  const Meter::During waiting(Meter::Phase::parent);
  Cursor cursor;
  for (Clock::time_point turn; gate.wait_until(turn);) {
    const auto next = receiver.receive(wait);
    if (!std::holds_alternative<Batch>(next)) fail_unexpected_message();
    const auto& batch = std::get<Batch>(next);
    const Clock::time_point began = Clock::now();
    deliver(store.accept(batch, cursor, wait.watchdog));
    gate.count(store.traffic_of(batch), Clock::now() - began);
    gate.count(Meter::take_sleep(CompressionGovernor::kPeriod));
    turn = store.receiving.book(batch.payload.size(), Clock::now());
  }
}

// False if they do not lie in a file that can be sent as it is.
bool send_from_file(ChunkStore& store, const ChunkList& chunks, ChunkSender& sender, Cursor& cursor,
                    IoWatchdog& watchdog) {
  const auto range = [&] {
    const auto watched = watchdog.may_use_disk();
    return sender.sends_files() ? store.locate(chunks, cursor) : std::nullopt;
  }();
  try {
    if (range) sender.send_file(range->headers, range->file, range->offset);
  } catch (const Failure& failure) {
    if (failure.error().code != ErrorCode::source) throw;
    // The receiver calls again. Reading the file then either works, or says what is wrong with it.
    store.must_copy = true;
    fail(ErrorCode::network, failure.error().cause, "");
  }
  return range.has_value();
}

// Small deltas share a batch, since each would otherwise pay for a message and a packet. Only so
// few, because the next member waits for the batch.
void send_deltas(ChunkStore& store, const ChunkList& chunks, Coding coding, ChunkSender& sender,
                 std::span<char> buffer, Cursor& cursor, IoWatchdog& watchdog, Seconds& on_disk) {
  constexpr std::uint64_t kEnoughWireBytes = 16 << 10;
  constexpr std::uint64_t kEnoughFileBytes = 4 << 20;
  for (const ChunkId chunk : chunks) {
    const Clock::time_point began = Clock::now();
    const ChunkHeader header = [&] {
      const auto using_disk = watchdog.use_disk();
      watchdog.heartbeat();
      return store.load(chunk, coding, buffer, cursor, Part::delta);
    }();
    on_disk += Clock::now() - began;
    ByteCount traffic = store.traffic_of(header, buffer);
    traffic.wire = header.length;  // of an estimate too
    sender.add(header, traffic, buffer.first(header.length));
  }
  const ByteCount& gathered = sender.gathered();
  if (gathered.wire >= kEnoughWireBytes || gathered.plain + gathered.reused >= kEnoughFileBytes)
    sender.send();
}

// One stream's thread, at the upstream.
void send_batches(ChunkStore& store, StreamGate& gate, Transports& transports,
                  const Channel& channel, const WaitLimits& wait, const Task& on_digests_taken) {
  const Message first = channel.receive(kStreamMessageBytes, wait);
  const auto* request = std::get_if<msg::OpenStream>(&first);
  if (request == nullptr || request->batch_bytes != store.layout.granularity().batch_bytes)
    fail_unexpected_message();
  Seconds on_disk{};
  ChunkSender sender(transports, channel, *request, wait, [&](const ByteCount& traffic) {
    gate.count(traffic, std::exchange(on_disk, {}));
    if (!gate.wait_until(store.sending.book(traffic.wire, Clock::now()))) return false;
    // Counted first, because the receiver may finish the job before this thread runs again.
    store.sent += traffic;
    return true;
  });
  const Task flush = [&] { sender.flush(); };
  Cursor cursor;
  std::vector<char> delta_buffer;
  while (true) {
    const auto [part, chunks, priorities] = gate.pop_batch(store.layout, flush);
    if (chunks.empty()) return;
    // The pacer may keep us waiting before the next send.
    if (store.options.limit_rate != 0) flush();
    const Coding coding =
        sender.next_coding(gate.receiver_headroom, store.came_plain(chunks.front()));
    if (part == Part::delta &&
        std::ranges::any_of(chunks, std::bind_front(&ChunkStore::may_give_delta, &store))) {
      delta_buffer.resize(sender.batch_bytes());
      send_deltas(store, chunks, coding, sender, delta_buffer, cursor, wait.watchdog, on_disk);
      if (store.digests.claim_notice()) on_digests_taken();
      continue;
    }
    sender.send();
    if (coding != Coding::compress && send_from_file(store, chunks, sender, cursor, wait.watchdog))
      continue;
    sender.room();  // which may wait for the receiver, and that is no time on the disk
    {
      const Clock::time_point began = Clock::now();
      const auto using_disk = wait.watchdog.use_disk();
      for (const ChunkId chunk : chunks) {
        wait.watchdog.heartbeat();
        const ChunkHeader header = store.load(chunk, coding, sender.room(), cursor);
        sender.add(header, store.traffic_of(header, sender.room()));
      }
      on_disk = Clock::now() - began;
    }
    if (store.digests.claim_notice()) on_digests_taken();
    sender.send();
  }
}

}  // namespace

void dial_peer(std::list<Dialer>& dialers, const HostContext& host,
               const Introduction& introduction, Dialer::Handlers handlers,
               std::vector<Endpoint> endpoints) {
  dialers.emplace_back(host.event_loop, host.membership.credentials,
                       endpoints.empty() ? host.ways_to(introduction.to) : std::move(endpoints),
                       introduction, std::min(host.options.peer_timeout, kLongestDial),
                       std::move(handlers));
}

SocketInboundLink::SocketInboundLink(LinkContext context, const Introduction& introduction,
                                     Handlers handlers, Directory* directory)
    : context_(std::move(context)),
      introduction_(introduction),
      handlers_(std::move(handlers)),
      directory_(directory),
      scope_(host_.loop) {
  if (directory_ != nullptr) {
    (*directory_)[{introduction.to, introduction.link}] = this;
  } else {
    dial({}, &SocketInboundLink::open_control);
  }
}

void SocketInboundLink::accept(Purpose purpose, Socket socket) {
  const Endpoint from{socket.remote_ip()};
  if (purpose == Purpose::reversed_link && !control_) {
    open_control(std::move(socket), from);
  } else if (purpose == Purpose::reversed_bulk && gate_->streams() < streams_) {
    open_stream(std::move(socket), from);
  }
}

SocketInboundLink::~SocketInboundLink() {
  if (directory_ != nullptr) directory_->erase({introduction_.to, introduction_.link});
  gate_->close(&Channel::interrupt_reading);
  if (control_) control_->drop();
}

void SocketInboundLink::dial(std::vector<Endpoint> endpoints,
                             void (SocketInboundLink::*then)(Socket, const Endpoint&)) {
  dial_peer(
      dialers_, host_, introduction_,
      {[this, then](Socket socket, const Endpoint& at) { (this->*then)(std::move(socket), at); },
       [this](const Error& error) { broken(error); }},
      std::move(endpoints));
}

void SocketInboundLink::open_control(Socket socket, const Endpoint& endpoint) {
  host_.debug("receiving from {} at {}", describe(host_.roster, introduction_.to), endpoint.text());
  reset_when_closed(socket.fd());
  control_ = make_connection(host_.event_loop, std::move(socket), host_.options.peer_timeout);
  control_->start({.on_message =
                       [this, on_digests = handlers_.on_digests](const Envelope& envelope) {
                         const auto* more = std::get_if<msg::AddStreams>(&envelope.message);
                         more != nullptr ? add_more_streams(more->long_path)
                                         : on_digests(expect<msg::Digests>(envelope.message));
                       },
                   .on_lost = [this](const Error& error) { broken(error); }});
  introduction_.purpose = Purpose::bulk;
  endpoint_ = endpoint;
  add_streams(streams_at_first(context_.transports->cards_towards(is_loopback_ip(endpoint.ip)),
                               context_.store->options));
  // A copy, because the handler may destroy this link.
  const Task on_open = handlers_.on_open;
  on_open();
}

void SocketInboundLink::add_streams(std::size_t in_all) {
  for (; streams_ < in_all; ++streams_) {
    directory_ != nullptr ? control_->send(0, msg::AddStreams{})
                          : dial({endpoint_}, &SocketInboundLink::open_stream);
  }
}

void SocketInboundLink::add_more_streams(bool long_path) {
  if (streams_ == 0 || gate_->streams() != streams_) return;
  // A connection that opens into a full queue looks long to the kernel.
  const auto is_far = [&](Rank rank) { return host_.roster[rank].round_trip > kFarAway; };
  if (long_path && !is_far(host_.rank) && !is_far(introduction_.to)) return;
  const std::size_t wanted =
      long_path ? streams_on_long_path(streams_, context_.store->options)
                : streams_when_busy(streams_, host_.cores, context_.store->options);
  if (wanted == streams_) return;
  host_.debug("the {} is the limit: {} streams from {}", long_path ? "distance" : "CPU", wanted,
              describe(host_.roster, introduction_.to));
  add_streams(wanted);
}

Flow SocketInboundLink::take_flow() {
  if (gate_->take_saturation()) {
    context_.store->saturated = true;
    add_more_streams(false);
  }
  if (const Headroom now = gate_->take_headroom().value_or(headroom_);
      std::exchange(headroom_, now) != now)
    control_->send(0, msg::ReceiverLoad{now});
  return gate_->take_flow();
}

void SocketInboundLink::open_stream(Socket socket, const Endpoint& /*endpoint*/) {
  reset_when_closed(socket.fd());
  const Transports::Opening opening{.peer = describe(host_.roster, introduction_.to),
                                    .batch_bytes = context_.store->layout.granularity().batch_bytes,
                                    .stream = static_cast<std::uint32_t>(gate_->streams())};
  context_.jobs.run_stream(
      [store = context_.store, transports = context_.transports, gate = gate_,
       channel = gate_->attach(std::move(socket), host_.options.peer_timeout), opening,
       post = context_.jobs.poster(), on_delivery = handlers_.on_delivery](IoWatchdog& watchdog) {
        // An upstream may have nothing to send for long. The control connection watches over it,
        // and the kernel over this stream's path.
        const WaitLimits wait{Seconds::max(), watchdog, [] {}};
        const auto receiver = transports->open_receiver(*channel, opening, wait);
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

void SocketInboundLink::want(const msg::Want& want) {
  if (control_) control_->send(0, want);
}

void SocketInboundLink::broken(const Error& error) const {
  // A copy, because the handler destroys this link.
  const auto on_broken = handlers_.on_broken;
  on_broken(error);
}

SocketOutboundLink::SocketOutboundLink(LinkContext context, Directory& directory,
                                       const Introduction& caller, Socket socket)
    : context_(std::move(context)),
      caller_(caller),
      directory_(directory),
      entry_(directory.emplace(std::pair(caller.from, caller.link), this).first),
      control_(make_connection(context_.host.event_loop, std::move(socket),
                               context_.host.options.peer_timeout)),
      scope_(context_.host.loop) {}

SocketOutboundLink::~SocketOutboundLink() {
  directory_.erase(entry_);
  gate_->close();
  control_->drop();
}

void SocketOutboundLink::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  control_->start({.on_message =
                       [this](const Envelope& envelope) {
                         if (const auto* load = std::get_if<msg::ReceiverLoad>(&envelope.message)) {
                           gate_->receiver_headroom = load->headroom;
                         } else if (std::holds_alternative<msg::AddStreams>(envelope.message)) {
                           open_stream();
                         } else {
                           handlers_.on_want(expect<msg::Want>(envelope.message));
                         }
                       },
                   .on_lost = [on_closed = handlers_.on_closed](const Error&) { on_closed(); }});
}

void SocketOutboundLink::open_stream() {
  if (dialers_.size() == limits::kStreams) fail_unexpected_message();
  dial_peer(dialers_, context_.host,
            {Purpose::reversed_bulk, caller_.to, caller_.from, caller_.group, caller_.transfer,
             caller_.link},
            {[this](Socket socket, const Endpoint&) { add_stream(std::move(socket)); },
             [on_closed = handlers_.on_closed](const Error&) { on_closed(); }});
}

void SocketOutboundLink::add_stream(Socket socket) {
  if (gate_->streams() == limits::kStreams) return;
  const Seconds silence = context_.host.options.peer_timeout;
  context_.jobs.run_stream(
      [store = context_.store, transports = context_.transports, gate = gate_,
       channel = gate_->attach(std::move(socket), silence), silence, post = context_.jobs.poster(),
       on_digests_taken = handlers_.on_digests_taken](IoWatchdog& watchdog) {
        send_batches(*store, *gate, *transports, *channel, {silence, watchdog, [] {}},
                     [&] { post(on_digests_taken); });
      },
      [while_alive = scope_.poster(), handlers = handlers_](const Error& error) {
        while_alive(handlers.on_closed);
        if (error.code != ErrorCode::network && error.code != ErrorCode::protocol)
          handlers.on_error(error);
      });
}

Flow SocketOutboundLink::take_flow() {
  if (gate_->take_saturation()) {
    context_.store->saturated = true;
    control_->send(0, msg::AddStreams{});
  }
  const std::vector<PathStats> paths = gate_->paths();
  if (windows_.wants_more_streams(paths, Clock::now()))
    control_->send(0, msg::AddStreams{.long_path = true});
  Flow flow = gate_->take_flow();
  // A socket takes in much of a second's worth before its sender has to wait.
  flow.strained = flow.strained || std::ranges::any_of(paths, [&](const PathStats& path) {
                    return path.bytes_unsent > context_.store->layout.granularity().batch_bytes;
                  });
  return flow;
}

}  // namespace weightcast
