#include <bitset>
#include <deque>

#include "base/system.h"
#include "transport/rdma/fabric_link.h"
#include "transport/rdma/rdma_stream.h"
#include "transport/tcp/tcp_stream.h"

namespace weightcast {
namespace {

class RdmaReceiver final : public BatchReceiver {
 public:
  RdmaReceiver(const Channel& channel, RdmaTerms terms, RdmaReading reading)
      : channel_(channel),
        terms_(std::move(terms)),
        reading_(std::move(reading)),
        memory_(std::size_t{terms_.slots} * terms_.batch_bytes) {}

  void open(msg::OpenStream opening, const WaitLimits& wait) {
    const Card& card = terms_.card;
    if (const auto failure = try_fabric([&] {
          link_ = std::make_unique<FabricLink>(card, memory_.bytes(), FabricLink::End::reader);
          opening.bid = {card.provider,    card.connects,   card.name,   card.network,
                         link_->address(), reading_.stream, terms_.slots};
        })) {
      opening.otherwise = fall_back({*failure});
    }
    channel_.send(opening, wait);
    if (tcp_) return;
    const Message answer = channel_.receive(kStreamMessageBytes, wait);
    if (const auto* refusal = std::get_if<msg::Fallback>(&answer)) {
      fall_back(*refusal);
    } else if (const auto* pool = std::get_if<msg::Pool>(&answer)) {
      on_fabric(wait, [&] { try_path(*pool, wait); });
    } else {
      fail_unexpected_message();
    }
  }

  std::variant<Batch, Message> receive(const WaitLimits& wait) override {
    if (std::exchange(lent_, false)) {
      offers_.pop_front();
      ++first_;
    }
    if (link_) on_fabric(wait, [&] { fetch(wait); });
    if (first_ < taken_) {
      lent_ = true;
      const std::size_t bytes = payload_bytes(offers_.front().headers);
      terms_.stats.rdma += bytes;
      return Batch{std::move(offers_.front().headers),
                   memory_.bytes().subspan(offset_of(first_), bytes)};
    }
    if (auto message = std::exchange(other_, std::nullopt)) return std::move(*message);
    auto next = tcp_->receive(wait);
    if (const auto why = std::exchange(untold_, std::nullopt)) terms_.on_fallback(*why, tried_);
    return next;
  }

 private:
  std::optional<Error> try_fabric(const std::function<void()>& work) const {
    try {
      work();
      return std::nullopt;
    } catch (const Failure& failure) {
      if (failure.error().code != ErrorCode::transport) throw;
      Error error = on_host(failure.error(), local_host_name());
      error.cause = fmt::format("RDMA from {} failed: {}", reading_.peer, error.cause);
      return error;
    }
  }

  void on_fabric(const WaitLimits& wait, const std::function<void()>& work) {
    if (const auto failure = try_fabric(work)) channel_.send(fall_back({*failure}), wait);
  }

  msg::Fallback fall_back(msg::Fallback fallback) {
    link_.reset();
    untold_ = fallback.why;
    tcp_ = make_tcp_receiver(channel_, terms_.batch_bytes, terms_.stats);
    return fallback;
  }

  [[nodiscard]] std::uint32_t slot_of(std::uint64_t batch) const {
    return static_cast<std::uint32_t>(batch % terms_.slots);
  }

  [[nodiscard]] std::size_t offset_of(std::uint64_t batch) const {
    return std::size_t{slot_of(batch)} * terms_.batch_bytes;
  }

  [[noreturn]] void fail_late(std::string_view what, Seconds limit) const {
    fail(ErrorCode::transport,
         fmt::format("{} through {} within {:g} s", what, terms_.card.name, limit.count()),
         "check the fabric between the two hosts, or choose cards with --rdma-device");
  }

  void try_path(const msg::Pool& pool, const WaitLimits& wait) {
    link_->connect(pool);
    bool posted = false;
    for (Stopwatch stopwatch; link_->advance().empty();) {
      posted = posted || link_->read(0, 0, 1);
      // The sender has nothing to say now, so this can only be the end of the channel.
      if (link_->wait(channel_.fd(), WaitLimits::kCheckPeriod)) hear(wait);
      wait.check();
      if (stopwatch.lap() > reading_.trial) fail_late("no connection was made", reading_.trial);
    }
    tried_ = true;
    channel_.send(msg::Taken{}, wait);
  }

  void hear(const WaitLimits& wait) {
    auto message = channel_.next_frame(kStreamMessageBytes, wait);
    if (!message) return;
    auto* chunks = std::get_if<msg::Chunks>(&*message);
    const std::uint64_t untaken = first_ + offers_.size() - taken_;
    if (other_ || (chunks == nullptr ? untaken > 0 : !chunks->in_pool || untaken == terms_.slots))
      fail_unexpected_message();
    if (chunks == nullptr) {
      other_ = std::move(message);
      return;
    }
    checked_payload_bytes(*chunks, terms_.batch_bytes);
    offers_.push_back(std::move(*chunks));
  }

  void post_reads() {
    for (; posted_ < first_ + std::min<std::size_t>(offers_.size(), terms_.slots); ++posted_) {
      const std::size_t bytes = payload_bytes(offers_[posted_ - first_].headers);
      if (bytes > 0 && !link_->read(slot_of(posted_), offset_of(posted_), bytes)) return;
      arrived_[slot_of(posted_)] = bytes == 0;
    }
  }

  // Reads may end in any order, but slots are given back in theirs. True if any has ended.
  bool collect(const WaitLimits& wait) {
    const std::vector<std::uint32_t> ended = link_->advance();
    for (const std::uint32_t slot : ended) arrived_[slot] = true;
    const std::uint64_t before = taken_;
    while (taken_ < posted_ && arrived_[slot_of(taken_)]) ++taken_;
    if (taken_ > before)
      channel_.send(msg::Taken{static_cast<std::uint32_t>(taken_ - before)}, wait);
    return !ended.empty();
  }

  // Returns once there is something for the caller, with every read under way that can be.
  void fetch(const WaitLimits& wait) {
    for (Stopwatch stopwatch;;) {
      if (offers_.empty() && !other_) {
        hear(wait);
        stopwatch = {};
      }
      while (!other_ && link_->wait(channel_.fd(), {})) hear(wait);
      post_reads();
      if (collect(wait)) stopwatch = {};
      if (first_ < taken_ || other_) return;
      wait.check();
      if (offers_.empty()) continue;
      link_->wait(channel_.fd(), WaitLimits::kCheckPeriod);
      if (stopwatch.lap() > reading_.deadline) fail_late("no read ended", reading_.deadline);
    }
  }

  const Channel& channel_;
  RdmaTerms terms_;
  RdmaReading reading_;
  DmaMemory memory_;
  std::unique_ptr<FabricLink> link_;
  std::unique_ptr<BatchReceiver> tcp_;  // once it has fallen back
  std::optional<Error> untold_;
  bool tried_ = false;

  // Batches are numbered through the stream: first_ <= taken_ <= posted_.
  std::deque<msg::Chunks> offers_;  // from `first_` on
  std::uint64_t first_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t posted_ = 0;
  std::bitset<FabricLink::kMostReads> arrived_;  // by slot
  bool lent_ = false;                            // the first is with the caller
  std::optional<Message> other_;
};

}  // namespace

std::unique_ptr<BatchReceiver> open_rdma_receiver(const Channel& channel, const RdmaTerms& terms,
                                                  const RdmaReading& reading,
                                                  const msg::OpenStream& request,
                                                  const WaitLimits& wait) {
  auto receiver = std::make_unique<RdmaReceiver>(channel, terms, reading);
  receiver->open(request, wait);
  return receiver;
}

}  // namespace weightcast
