#include "member/server.h"

#include "core/limits.h"
#include "dataplane/stream_gate.h"
#include "net/connection.h"

namespace weightcast {
namespace {

constexpr std::size_t kDigestsPerMessage = 16'384;

std::unique_ptr<BatchSender> answer_stream(const ChunkStore& store, const Channel& channel,
                                           const WaitLimits& wait) {
  const Message first = channel.receive(kStreamMessageBytes, wait);
  const auto* request = std::get_if<msg::OpenStream>(&first);
  if (request == nullptr || request->batch_bytes != store.layout.granularity().batch_bytes)
    fail_unexpected_message();
  return store.transports->open_sender(channel, *request, wait);
}

// One stream's thread.
class Pump {
 public:
  Pump(ChunkStore& store, StreamGate& gate, BatchSender& sender, const WaitLimits& wait)
      : store_(store), gate_(gate), sender_(sender), wait_(wait) {}

  void run(const std::function<void()>& digests_taken) {
    const std::function<void()> flush = [&] { sender_.flush(wait_); };
    for (ChunkList chunks; !(chunks = gate_.pop_batch(store_.layout, flush)).empty();) {
      // The pacer may keep us waiting before the next send.
      if (store_.options.limit_rate != 0) flush();
      if (!send_in_place(chunks)) load_and_send(chunks, digests_taken);
    }
  }

 private:
  bool send_in_place(const ChunkList& chunks) {
    if (!sender_.sends_files() || store_.must_copy) return false;
    const auto staged = [&] {
      const auto watched = wait_.watchdog.may_use_disk();
      return store_.find_staged(chunks, cursor_);
    }();
    if (!staged) return false;
    if (!await_turn(payload_bytes(staged->headers), {})) return true;
    try {
      const auto watched = wait_.watchdog.may_use_disk();
      const WaitLimits pulsing{wait_.silence, wait_.watchdog, [&] { wait_.watchdog.heartbeat(); }};
      pulsing.check();
      sender_.send_file(staged->headers, staged->file, staged->offset, pulsing);
    } catch (const Failure& failure) {
      if (failure.error().code != ErrorCode::source) throw;
      // The receiver calls again. Reading the file then either works, or says what is wrong with
      // it.
      store_.must_copy = true;
      fail(ErrorCode::network, failure.error().cause, "");
    }
    return true;
  }

  void load_and_send(const ChunkList& chunks, const std::function<void()>& digests_taken) {
    const std::span<char> buffer = sender_.lend(wait_);
    std::vector<ChunkHeader> headers;
    std::size_t used = 0;
    const Clock::time_point began = Clock::now();
    {
      const auto using_disk = wait_.watchdog.use_disk();
      for (const ChunkId chunk : chunks) {
        wait_.watchdog.heartbeat();
        headers.push_back(store_.load(chunk, buffer.subspan(used), cursor_));
        used += headers.back().length;
      }
    }
    if (store_.digests.claim_notice()) digests_taken();
    if (await_turn(used, Clock::now() - began))
      sender_.send({std::move(headers), buffer.first(used)}, wait_);
  }

  // False if the gate has been closed.
  bool await_turn(std::size_t bytes, Seconds on_disk) {
    gate_.count(bytes, on_disk);
    if (!gate_.wait_until(store_.sending.book(bytes, Clock::now()))) return false;
    // Counted first, because the receiver may finish the job before this thread runs again.
    store_.bytes_sent += bytes;
    return true;
  }

  ChunkStore& store_;
  StreamGate& gate_;
  BatchSender& sender_;
  const WaitLimits& wait_;
  Cursor cursor_;
};

}  // namespace

struct Server::OutboundLink {
  explicit OutboundLink(std::size_t chunks) : demands{Demand(chunks), Demand(chunks)} {}
  OutboundLink(const OutboundLink&) = delete;
  OutboundLink& operator=(const OutboundLink&) = delete;
  ~OutboundLink() {
    gate->close();
    if (control) control->drop();
  }

  std::array<Demand, 2> demands;  // by Part
  std::unique_ptr<Connection> control;
  std::shared_ptr<StreamGate> gate = std::make_shared<StreamGate>();
};

Server::Server(const Context& context, JobRunner& jobs, std::shared_ptr<ChunkStore> store,
               Handlers handlers)
    : context_(context),
      jobs_(jobs),
      store_(std::move(store)),
      handlers_(std::move(handlers)),
      holdings_{Holdings(store_->layout.chunk_count()), Holdings(store_->layout.chunk_count())} {}

Server::~Server() = default;

void Server::accept(const Introduction& introduction, Socket socket) {
  const LinkId id{introduction.from, introduction.link};
  const auto found = links_.find(id);
  if (introduction.purpose == Purpose::bulk) {
    if (found != links_.end()) start_stream(*found->second, id, std::move(socket));
    return;
  }
  if (stopped_ || found != links_.end()) return;
  // A receiver has one link to us at a time, so an older one is dead even if we cannot tell yet.
  std::erase_if(links_, [&](const auto& item) { return item.first.first == id.first; });
  OutboundLink& link = *(links_[id] = std::make_unique<OutboundLink>(store_->layout.chunk_count()));
  link.control =
      std::make_unique<Connection>(context_.loop, std::move(socket), context_.options.peer_timeout);
  // Whether the receiver is done, dead or mistaken is not for its upstream to judge.
  link.control->start(
      {.on_message = [this, &link](const Envelope& envelope) { on_message(link, envelope); },
       .on_lost = [this, id](const Error&) { links_.erase(id); }});
}

void Server::start_stream(OutboundLink& link, LinkId id, Socket socket) {
  if (link.gate->streams() == limits::kStreams) return;
  jobs_.run_stream(
      [this, store = store_, gate = link.gate,
       channel = link.gate->attach(std::move(socket), context_.options.peer_timeout),
       silence = context_.options.peer_timeout, post = jobs_.poster()](IoWatchdog& watchdog) {
        const WaitLimits wait{silence, watchdog, [] {}};
        const auto sender = answer_stream(*store, *channel, wait);
        Pump(*store, *gate, *sender, wait).run([&] {
          post([this] { handlers_.on_digests_taken(); });
        });
      },
      [this, id](const Error& error) {
        links_.erase(id);
        if (error.code != ErrorCode::network && error.code != ErrorCode::protocol)
          handlers_.on_error(error);
      });
}

void Server::on_message(OutboundLink& link, const Envelope& envelope) {
  const auto* want = std::get_if<msg::Want>(&envelope.message);
  if (want == nullptr) fail_unexpected_message();
  const auto part = static_cast<std::size_t>(want->part);
  ChunkList chunks = from_runs(want->chunks, store_->layout.chunk_count());
  if (want->withdrawn) {
    link.demands.at(part).withdraw(chunks);
    return;
  }
  give(link, want->part, link.demands.at(part).ask(chunks, holdings_.at(part)));
  if (want->part != Part::digest) return;
  std::erase_if(chunks, [&](ChunkId chunk) { return holdings_.at(part).contains(chunk); });
  handlers_.on_digests_wanted(chunks);
}

void Server::offer(Part part, const ChunkList& chunks) {
  const auto index = static_cast<std::size_t>(part);
  const ChunkList fresh = holdings_.at(index).add(chunks);
  for (auto& [id, link] : links_) give(*link, part, link->demands.at(index).offer(fresh));
}

void Server::give(OutboundLink& link, Part part, const ChunkList& chunks) {
  if (part == Part::bytes) {
    link.gate->push(chunks);
    return;
  }
  for (const ChunkList& page : in_pages(chunks, kDigestsPerMessage)) {
    msg::Digests answer{.chunks = to_runs(page)};
    for (const ChunkId chunk : page) {
      answer.digests.push_back(store_->digests.find(chunk).value_or(Digest{}));
    }
    link.control->send(0, answer);
  }
}

std::vector<Flow> Server::take_flows() {
  std::vector<Flow> flows;
  for (const auto& [id, link] : links_) {
    if (link->gate->take_saturation()) {
      store_->saturated = true;
      link->control->send(0, msg::Widen{});
    }
    flows.push_back(link->gate->take_flow());
    flows.back().peer = id.first;
  }
  return flows;
}

void Server::stop() {
  stopped_ = true;
  links_.clear();
}

}  // namespace weightcast
