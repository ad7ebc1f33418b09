#include <algorithm>

#include "base/copy_bytes.h"
#include "base/fail.h"
#include "base/strings.h"
#include "codec/compressor.h"
#include "core/limits.h"
#include "origin/remote.h"
#include "store/delta.h"
#include "transport/chunk_sender.h"
#include "wire/catalog_pages.h"

namespace weightcast {
namespace {

constexpr std::size_t kLongestRequest = 1 << 20;
constexpr Seconds kSignOfLife{1};
constexpr std::size_t kMostListingWarnings = 20;

// For reading a file's header in the middle of another read.
class PinnedFile final : public ReadableFile {
 public:
  PinnedFile(Origin& origin, const Pin& pin, const WaitLimits& wait)
      : origin_(origin), pin_(pin), wait_(wait) {}

  [[nodiscard]] std::uint64_t size() const override { return pin_.size; }
  [[nodiscard]] bool read(std::uint64_t offset, std::span<char> out) const override {
    origin_.open()->read(
        {{pin_, offset, {static_cast<std::uint32_t>(out.size())}}}, Part::bytes,
        [&](const ReadChunk& chunk) { copy_bytes(chunk.bytes, out); }, wait_);
    return true;
  }

 private:
  Origin& origin_;
  const Pin& pin_;
  const WaitLimits& wait_;
};

class OriginSession {
 public:
  OriginSession(const Channel& channel, Transports& transports, const ServingHandlers& handlers,
                ServingCounts& counts, const WaitLimits& wait)
      : channel_(channel),
        transports_(transports),
        handlers_(handlers),
        counts_(counts),
        wait_(wait),
        working_{wait.silence, wait.watchdog, [this] { show_life(); }} {}

  void answer_next() {
    const Message request = channel_.receive(kLongestRequest, wait_);
    last_sign_ = Clock::now();
    if (sender_ && sender_->claim(request)) return;
    if (const auto* opening = std::get_if<msg::OpenStream>(&request);
        opening != nullptr && !sender_) {
      sender_ = std::make_unique<ChunkSender>(transports_, channel_, *opening, wait_,
                                              [this](const ByteCount& traffic) {
                                                counts_.sent += traffic;
                                                last_sign_ = Clock::now();
                                                return true;
                                              });
      return;
    }
    try {
      if (const auto* browse = std::get_if<msg::Browse>(&request)) {
        list(*browse);
      } else if (const auto* wanted = std::get_if<msg::Read>(&request)) {
        read(*wanted);
      } else if (handlers_.on_other) {
        handlers_.on_other(request, working_);
      } else {
        fail_unexpected_message();
      }
    } catch (const RetryableError& error) {
      const bool throttled = error.kind == RetryableError::Kind::throttled;
      refuse({error.error(), true, throttled ? std::optional(error.pause) : std::nullopt});
    } catch (const Failure& failure) {
      if (failure.error().code == ErrorCode::network ||
          failure.error().code == ErrorCode::cancelled)
        throw;
      refuse({failure.error(), false});
    }
  }

 private:
  void show_life() {
    wait_.check();
    if (Clock::now() - last_sign_ < kSignOfLife) return;
    last_sign_ = Clock::now();
    if (sender_) sender_->flush();
    channel_.write(*keep_alive_frame(), wait_);
  }

  void refuse(const msg::Refusal& refusal) {
    ++counts_.refusals;
    if (handlers_.on_refusal) handlers_.on_refusal(refusal.error);
    if (sender_) sender_->flush();
    channel_.send(refusal, wait_);
  }

  void list(const msg::Browse& browse) {
    ++counts_.listings;
    std::size_t warnings = 0;
    const Selection selection{browse.include, browse.exclude,
                              [&](std::string text) {
                                if (++warnings <= kMostListingWarnings)
                                  channel_.send(msg::Warning{std::move(text)}, wait_);
                              },
                              browse.only};
    for (const Message& page :
         pack_catalog(handlers_.locate(browse.root)->list(selection, working_), channel_.version()))
      channel_.send(page, wait_);
  }

  void read(const msg::Read& wanted) {
    if (!sender_) fail_unexpected_message();
    ++counts_.reads;
    for (const Stretch& stretch : wanted.stretches) {
      if (stretch.offset > limits::kTotalBytes ||
          std::ranges::any_of(stretch.lengths, [&](std::uint32_t length) {
            return length == 0 || length > sender_->batch_bytes();
          })) {
        fail_protocol("an impossible range was asked for");
      }
    }
    if (!reader_ || root_ != wanted.root) {
      origin_ = handlers_.locate(wanted.root);
      reader_ = origin_->open();
      root_ = wanted.root;
      base_.reset();
    }
    if (wanted.deltas) {
      base_ = origin_->find_base(wanted.deltas->base, working_);
      estimates_ = wanted.deltas->estimates;
    }
    for (const Stretch& stretch : wanted.stretches) {
      std::uint64_t offset = stretch.offset;
      const auto answer = [&](const ReadChunk& chunk) {
        if (wanted.part == Part::digest) {
          channel_.send(msg::Served{chunk.digest}, wait_);
        } else if (wanted.part != Part::delta || !send_delta(stretch.pin, offset, chunk)) {
          send(chunk, wanted.headroom);
        }
        offset += chunk.bytes.size();
      };
      reader_->read({stretch}, wanted.part == Part::digest ? Part::digest : Part::bytes, answer,
                    working_);
    }
    sender_->flush();
    if (const auto receipt = reader_->take_receipt()) channel_.send(*receipt, wait_);
  }

  // False if there is none.
  bool send_delta(const Pin& pin, std::uint64_t offset, const ReadChunk& chunk) {
    std::span<const char> delta;
    if (base_) {
      const auto using_disk = wait_.watchdog.use_disk();
      const std::string path(pin.key.empty() ? name_of(root_) : pin.key);
      const PinnedFile file(*origin_, pin, working_);
      delta = deltas_.make(base_, {path, file, offset, chunk.bytes}, compressor_, estimates_);
    }
    if (delta.empty() && estimates_) {
      const auto compressed = sender_->next_coding(Headroom::ample) == Coding::none
                                  ? std::span<const char>()
                                  : compressor_.compress(chunk.bytes);
      delta = deltas_.estimate_without_base(chunk.bytes.size(),
                                            (compressed.empty() ? chunk.bytes : compressed).size());
    }
    if (delta.empty()) return false;
    ByteCount traffic = estimates_ ? ByteCount{} : traffic_of_delta(delta, chunk.bytes.size());
    traffic.wire = delta.size();
    sender_->add({.encoding = Encoding::delta,
                  .length = static_cast<std::uint32_t>(delta.size()),
                  .digest = chunk.digest},
                 traffic, delta);
    return true;
  }

  // A proxy's chunk may have come compressed.
  void send(ReadChunk chunk, Headroom caller) {
    const Coding coding = sender_->next_coding(caller);
    if (coding == Coding::none) chunk.compressed = {};
    if (coding == Coding::compress && chunk.compressed.empty())
      chunk.compressed = compressor_.compress(chunk.bytes);
    const bool is_plain = chunk.compressed.empty();
    sender_->add({.encoding = is_plain ? Encoding::plain : Encoding::compressed,
                  .length = static_cast<std::uint32_t>(chunk.traffic().wire),
                  .digest = chunk.digest},
                 chunk.traffic(), is_plain ? chunk.bytes : chunk.compressed);
  }

  const Channel& channel_;
  Transports& transports_;
  const ServingHandlers& handlers_;
  ServingCounts& counts_;
  const WaitLimits& wait_;
  WaitLimits working_;  // tells the caller that we are still there
  Clock::time_point last_sign_;
  std::unique_ptr<ChunkSender> sender_;
  codec::Compressor compressor_;
  std::string root_;
  std::shared_ptr<Origin> origin_;
  std::unique_ptr<OriginReader> reader_;
  std::shared_ptr<BaseIndex> base_;
  bool estimates_ = false;
  DeltaCursor deltas_;
};

}  // namespace

void serve_origin(const Channel& channel, Transports& transports, const ServingHandlers& handlers,
                  ServingCounts& counts, const WaitLimits& wait) {
  OriginSession session(channel, transports, handlers, counts, wait);
  while (true) session.answer_next();
}

}  // namespace weightcast
