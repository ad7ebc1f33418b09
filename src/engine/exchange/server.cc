#include "engine/exchange/server.h"

#include "core/limits.h"
#include "engine/exchange/stream_gate.h"
#include "net/connection.h"

namespace weightcast {
namespace {

constexpr std::size_t kDigestsPerMessage = 16'384;

std::unique_ptr<BatchSender> answer_stream(const Depot& depot, const Channel& channel,
                                           const Patience& patience) {
  const Message first = channel.receive(kStreamMessageBytes, patience);
  const auto* request = std::get_if<msg::OpenStream>(&first);
  if (request == nullptr || request->batch_bytes != depot.layout.granularity().batch_bytes)
    fail_unexpected_message();
  return depot.transports->open_sender(channel, *request, patience);
}

// One stream's thread.
class Pump {
 public:
  Pump(Depot& depot, StreamGate& gate, BatchSender& sender, const Patience& patience)
      : depot_(depot), gate_(gate), sender_(sender), patience_(patience) {}

  void run(const std::function<void()>& digests_taken) {
    const std::function<void()> flush = [&] { sender_.flush(patience_); };
    for (ChunkList chunks; !(chunks = gate_.pop_batch(depot_.layout, flush)).empty();) {
      // The pacer may keep us waiting before the next send.
      if (depot_.options.limit_rate != 0) flush();
      if (!send_in_place(chunks)) load_and_send(chunks, digests_taken);
    }
  }

 private:
  bool send_in_place(const ChunkList& chunks) {
    if (!sender_.sends_files() || depot_.must_copy) return false;
    const auto staged = [&] {
      const auto watched = patience_.activity.may_use_disk();
      return depot_.find_staged(chunks, cursor_);
    }();
    if (!staged) return false;
    if (!await_turn(payload_bytes(staged->headers), {})) return true;
    try {
      const auto watched = patience_.activity.may_use_disk();
      const Patience pulsing{patience_.silence, patience_.activity,
                             [&] { patience_.activity.pulse(); }};
      pulsing.check();
      sender_.send_file(staged->headers, staged->file, staged->offset, pulsing);
    } catch (const Failure& failure) {
      if (failure.error().code != ErrorCode::source) throw;
      // The receiver calls again. Reading the file then either works, or says what is wrong with
      // it.
      depot_.must_copy = true;
      fail(ErrorCode::network, failure.error().cause, "");
    }
    return true;
  }

  void load_and_send(const ChunkList& chunks, const std::function<void()>& digests_taken) {
    const std::span<char> buffer = sender_.lend(patience_);
    std::vector<ChunkHeader> headers;
    std::size_t used = 0;
    const Clock::time_point began = Clock::now();
    {
      const auto using_disk = patience_.activity.use_disk();
      for (const ChunkId chunk : chunks) {
        patience_.activity.pulse();
        headers.push_back(depot_.load(chunk, buffer.subspan(used), cursor_));
        used += headers.back().length;
      }
    }
    if (depot_.digests.claim_notice()) digests_taken();
    if (await_turn(used, Clock::now() - began))
      sender_.send({std::move(headers), buffer.first(used)}, patience_);
  }

  // False if the gate has been closed.
  bool await_turn(std::size_t bytes, Seconds on_disk) {
    gate_.count(bytes, on_disk);
    if (!gate_.wait_until(depot_.sending.book(bytes, Clock::now()))) return false;
    // Counted first, because the receiver may finish the job before this thread runs again.
    depot_.bytes_sent += bytes;
    return true;
  }

  Depot& depot_;
  StreamGate& gate_;
  BatchSender& sender_;
  const Patience& patience_;
  Cursor cursor_;
};

}  // namespace

struct Server::Outlet {
  explicit Outlet(std::size_t chunks) : demands{Demand(chunks), Demand(chunks)} {}
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  ~Outlet() {
    gate->close();
    if (control) control->drop();
  }

  std::array<Demand, 2> demands;  // by Part
  std::unique_ptr<Connection> control;
  std::shared_ptr<StreamGate> gate = std::make_shared<StreamGate>();
};

Server::Server(const Context& context, Background& background, std::shared_ptr<Depot> depot,
               Handlers handlers)
    : context_(context),
      background_(background),
      depot_(std::move(depot)),
      handlers_(std::move(handlers)),
      holdings_{Holdings(depot_->layout.chunk_count()), Holdings(depot_->layout.chunk_count())} {}

Server::~Server() = default;

void Server::accept(const Introduction& introduction, Socket socket) {
  const LinkId id{introduction.from, introduction.link};
  const auto found = outlets_.find(id);
  if (introduction.purpose == Purpose::bulk) {
    if (found != outlets_.end()) start_stream(*found->second, id, std::move(socket));
    return;
  }
  if (stopped_ || found != outlets_.end()) return;
  // A receiver has one link to us at a time, so an older one is dead even if we cannot tell yet.
  std::erase_if(outlets_, [&](const auto& item) { return item.first.first == id.first; });
  Outlet& outlet = *(outlets_[id] = std::make_unique<Outlet>(depot_->layout.chunk_count()));
  outlet.control =
      std::make_unique<Connection>(context_.loop, std::move(socket), context_.options.peer_timeout);
  // Whether the receiver is done, dead or mistaken is not for its supplier to judge.
  outlet.control->start(
      {.on_message = [this, &outlet](const Envelope& envelope) { on_message(outlet, envelope); },
       .on_lost = [this, id](const Error&) { outlets_.erase(id); }});
}

void Server::start_stream(Outlet& outlet, LinkId id, Socket socket) {
  if (outlet.gate->streams() == limits::kStreams) return;
  background_.run_stream(
      [this, depot = depot_, gate = outlet.gate,
       channel = outlet.gate->attach(std::move(socket), context_.options.peer_timeout),
       silence = context_.options.peer_timeout, post = background_.poster()](Activity& activity) {
        const Patience patience{silence, activity, [] {}};
        const auto sender = answer_stream(*depot, *channel, patience);
        Pump(*depot, *gate, *sender, patience).run([&] {
          post([this] { handlers_.on_digests_taken(); });
        });
      },
      [this, id](const Error& error) {
        outlets_.erase(id);
        if (error.code != ErrorCode::network && error.code != ErrorCode::protocol)
          handlers_.on_error(error);
      });
}

void Server::on_message(Outlet& outlet, const Envelope& envelope) {
  const auto* want = std::get_if<msg::Want>(&envelope.message);
  if (want == nullptr) fail_unexpected_message();
  const auto part = static_cast<std::size_t>(want->part);
  ChunkList chunks = from_runs(want->chunks, depot_->layout.chunk_count());
  if (want->withdrawn) {
    outlet.demands.at(part).withdraw(chunks);
    return;
  }
  give(outlet, want->part, outlet.demands.at(part).ask(chunks, holdings_.at(part)));
  if (want->part != Part::digest) return;
  std::erase_if(chunks, [&](ChunkId chunk) { return holdings_.at(part).contains(chunk); });
  handlers_.on_digests_wanted(chunks);
}

void Server::offer(Part part, const ChunkList& chunks) {
  const auto index = static_cast<std::size_t>(part);
  const ChunkList fresh = holdings_.at(index).add(chunks);
  for (auto& [id, outlet] : outlets_) give(*outlet, part, outlet->demands.at(index).offer(fresh));
}

void Server::give(Outlet& outlet, Part part, const ChunkList& chunks) {
  if (part == Part::bytes) {
    outlet.gate->push(chunks);
    return;
  }
  for (const ChunkList& page : in_pages(chunks, kDigestsPerMessage)) {
    msg::Digests answer{.chunks = to_runs(page)};
    for (const ChunkId chunk : page) {
      answer.digests.push_back(depot_->digests.find(chunk).value_or(Digest{}));
    }
    outlet.control->send(0, answer);
  }
}

std::vector<Flow> Server::take_flows() {
  std::vector<Flow> flows;
  for (const auto& [id, outlet] : outlets_) {
    if (outlet->gate->take_saturation()) {
      depot_->saturated = true;
      outlet->control->send(0, msg::Widen{});
    }
    flows.push_back(outlet->gate->take_flow());
    flows.back().peer = id.first;
  }
  return flows;
}

void Server::stop() {
  stopped_ = true;
  outlets_.clear();
}

}  // namespace weightcast
