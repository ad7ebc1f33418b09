#include <deque>

#include "base/copy_bytes.h"
#include "base/system.h"
#include "transport/rdma/fabric_link.h"
#include "transport/rdma/rdma_stream.h"
#include "transport/tcp/tcp_stream.h"

namespace weightcast {
namespace {

class RdmaSender final : public BatchSender {
 public:
  RdmaSender(const Channel& channel, RdmaTerms terms)
      : channel_(channel),
        terms_(std::move(terms)),
        memory_(std::size_t{terms_.slots} * terms_.batch_bytes) {}

  void open(const msg::Bid& bid, const WaitLimits& wait) {
    try {
      link_.emplace(terms_.card, memory_.bytes(), FabricLink::End::target);
      channel_.send(link_->expect(bid.address), wait);
    } catch (const Failure& failure) {
      if (failure.error().code != ErrorCode::transport) throw;
      const msg::Fallback fallback{on_host(failure.error(), local_host_name())};
      fall_back(fallback, wait);
      channel_.send(fallback, wait);
      return;
    }
    // The receiver's own deadline comes first.
    WaitLimits longer = wait;
    longer.silence += kLongestTrial;
    listen_until([&] { return tried_; }, longer);
  }

  std::span<char> lend(const WaitLimits& wait) override {
    listen_until([&] { return offered_.size() < terms_.slots; }, wait);
    return tcp_ ? tcp_->lend(wait) : slot(taken_ + offered_.size());
  }

  void send(const Batch& batch, const WaitLimits& wait) override {
    const std::span<char> buffer = tcp_ ? std::span<char>() : lend(wait);
    if (tcp_) {
      tcp_->send(batch, wait);
      return;
    }
    if (batch.payload.size() > buffer.size()) fail_protocol("a batch is larger than was agreed");
    if (batch.payload.data() != buffer.data()) copy_bytes(batch.payload, buffer);
    offered_.push_back(batch.headers);
    terms_.stats.rdma += batch.payload.size();
    channel_.send(msg::Chunks{.headers = batch.headers, .in_pool = true}, wait);
    serve({});
  }

  void flush(const WaitLimits& wait) override {
    listen_until([&] { return offered_.empty(); }, wait);
  }

  bool claim(const Message& message, const WaitLimits& wait) override {
    const auto* fallback = std::get_if<msg::Fallback>(&message);
    if (fallback == nullptr || tcp_) return false;
    fall_back(*fallback, wait);
    return true;
  }

 private:
  [[nodiscard]] std::span<char> slot(std::uint64_t batch) const {
    return memory_.bytes().subspan(batch % terms_.slots * terms_.batch_bytes, terms_.batch_bytes);
  }

  // True if the receiver has something to say. After a failure of ours, that will be a Fallback.
  bool serve(Seconds most) {
    try {
      if (link_) link_->advance();
      if (link_) return most > Seconds(0) && link_->wait(channel_.fd(), most);
    } catch (const Failure&) {
      link_.reset();
    }
    return true;
  }

  void listen_until(const std::function<bool()>& done, const WaitLimits& wait) {
    for (Stopwatch stopwatch; !tcp_ && !done();) {
      if (serve(WaitLimits::kCheckPeriod)) {
        on_message(channel_.receive(kStreamMessageBytes, wait), wait);
        stopwatch = {};
      }
      wait.check();
      if (stopwatch.lap() > wait.silence) wait.fail_silent();
    }
  }

  void on_message(const Message& message, const WaitLimits& wait) {
    if (claim(message, wait)) return;
    const auto* taken = std::get_if<msg::Taken>(&message);
    if (taken == nullptr || taken->batches > offered_.size()) fail_unexpected_message();
    tried_ = true;
    taken_ += taken->batches;
    offered_.erase(offered_.begin(), offered_.begin() + taken->batches);
  }

  void fall_back(const msg::Fallback& fallback, const WaitLimits& wait) {
    link_.reset();
    terms_.on_fallback(fallback.why, tried_);
    tcp_ = make_tcp_sender(channel_, terms_.batch_bytes, terms_.stats);
    for (auto& headers : std::exchange(offered_, {})) {
      const auto payload = slot(taken_++).first(payload_bytes(headers));
      terms_.stats.rdma -= payload.size();
      tcp_->send({std::move(headers), payload}, wait);
    }
  }

  const Channel& channel_;
  RdmaTerms terms_;
  DmaMemory memory_;
  std::optional<FabricLink> link_;
  std::unique_ptr<BatchSender> tcp_;  // once it has fallen back
  bool tried_ = false;
  std::uint64_t taken_ = 0;
  std::deque<std::vector<ChunkHeader>> offered_;
};

}  // namespace

std::unique_ptr<BatchSender> open_rdma_sender(const Channel& channel, const RdmaTerms& terms,
                                              const msg::Bid& bid, const WaitLimits& wait) {
  auto sender = std::make_unique<RdmaSender>(channel, terms);
  sender->open(bid, wait);
  return sender;
}

}  // namespace weightcast
