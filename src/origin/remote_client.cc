#include <bit>

#include "base/fail.h"
#include "core/limits.h"
#include "origin/remote.h"
#include "store/store.h"
#include "wire/catalog_pages.h"
#include "wire/v1.h"

namespace weightcast {
namespace {

// Carries a Refusal past the handler that takes other failures for the connection's.
struct Refused {
  msg::Refusal refusal;
};

// Several connections read from one origin, so each needs fewer than a link between members.
constexpr std::uint32_t kReadsPerConnection = 8;

Message unless_refused(Message message) {
  if (auto* refusal = std::get_if<msg::Refusal>(&message)) throw Refused{std::move(*refusal)};
  return message;
}

// What an origin and its readers share.
struct Remote {
  std::string name;
  std::string root;
  Dial dial;
  std::shared_ptr<Transports> transports;
  std::function<void(const msg::CacheReceipt&)> on_receipt;
  std::atomic<std::uint32_t> streams = 0;  // opened so far
};

// Names the origin, and says whether another try may help. `talk` dials through its argument.
template <class Talk>
auto talking_to(const std::string& name, const Dial& dial, const WaitLimits& wait,
                const Talk& talk) {
  const auto named = [&](Error error) {
    if (!error.path.empty() && !name.ends_with(error.path))
      error.cause = error.path + ": " + error.cause;
    error.path = name;
    return error;
  };
  bool dialling = false;
  try {
    return talk([&] {
      dialling = true;
      Channel channel = dial(wait);
      dialling = false;
      return channel;
    });
  } catch (const Refused& refused) {
    Error error = named(refused.refusal.error);
    if (const auto pause = refused.refusal.throttled)
      throw RetryableError(RetryableError::Kind::throttled, std::move(error), *pause);
    if (refused.refusal.general)
      throw RetryableError(RetryableError::Kind::broken, std::move(error));
    if (error.code != ErrorCode::source_changed && error.code != ErrorCode::auth)
      error.code = ErrorCode::source;
    throw Failure(std::move(error));
  } catch (const Failure& failure) {
    Error error = failure.error();
    if (error.remedy.empty())
      error.remedy = "check that weightcast is running there, and the way to its port";
    if (error.code == ErrorCode::network)
      throw RetryableError(
          dialling ? RetryableError::Kind::unreachable : RetryableError::Kind::silent,
          named(error));
    if (dialling && error.code != ErrorCode::cancelled) throw Failure(named(error));
    if (error.code == ErrorCode::corrupt || error.code == ErrorCode::protocol)
      throw RetryableError(RetryableError::Kind::garbled, named(error));
    throw;
  }
}

class RemoteReader final : public OriginReader {
 public:
  explicit RemoteReader(std::shared_ptr<Remote> remote) : remote_(std::move(remote)) {}

  void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
            const WaitLimits& wait) override {
    std::uint32_t longest = limits::kSmallestChunk;
    for (const Stretch& stretch : stretches) {
      for (const std::uint32_t length : stretch.lengths) longest = std::max(longest, length);
    }
    // Taken out, so that a failure leaves no half-read connection behind.
    std::unique_ptr<Line> line = std::move(idle_);
    talking_to(remote_->name, remote_->dial, wait, [&](const auto& dial) {
      // The other end hangs up on the idle.
      if (!line || line->batch_bytes < longest || Clock::now() - idle_since_ > kTimeToConnect)
        line = open_line(dial(), std::bit_ceil(longest), wait);
      // An agent of the first version has no deltas, and is not to send bytes for an estimate.
      if (part == Part::delta && line->channel.version() == v1::kVersion)
        part = deltas_ && deltas_->estimates ? Part::digest : Part::bytes;
      const bool tells_base = part == Part::delta && !std::exchange(line->knows_base, true);
      line->channel.send(
          msg::Read{remote_->root, part, stretches, headroom_, tells_base ? deltas_ : std::nullopt},
          wait);
      take_answer(*line->receiver, stretches, part, take, wait);
    });
    sleep_ += Meter::take_sleep();
    if (sleep_.span >= CompressionGovernor::kPeriod) {
      headroom_ = headroom_of(sleep_.on_links, sleep_.span);
      sleep_ = {};
    }
    idle_ = std::move(line);
    idle_since_ = Clock::now();
  }

  void allow_deltas(const msg::DeltaRequest& request) override { deltas_ = request; }

 private:
  struct Line {
    Channel channel;
    std::uint32_t batch_bytes;
    std::unique_ptr<BatchReceiver> receiver;
    bool knows_base = false;
  };

  std::unique_ptr<Line> open_line(Channel channel, std::uint32_t batch_bytes,
                                  const WaitLimits& wait) const {
    auto line = std::make_unique<Line>(Line{std::move(channel), batch_bytes, nullptr});
    line->receiver = remote_->transports->open_receiver(
        line->channel, {remote_->name, batch_bytes, remote_->streams++, kReadsPerConnection}, wait);
    return line;
  }

  void take_answer(BatchReceiver& receiver, const std::vector<Stretch>& stretches, Part part,
                   const TakeChunk& take, const WaitLimits& wait) {
    // The pull may end with the last chunk, so the receipt that follows it is counted first.
    // Receiving that may reuse the chunk's memory.
    const TakeChunk take_after_receipt = [&](const ReadChunk& chunk) {
      const std::vector bytes(chunk.bytes.begin(), chunk.bytes.end());
      const std::vector compressed(chunk.compressed.begin(), chunk.compressed.end());
      const std::vector delta(chunk.delta.begin(), chunk.delta.end());
      const auto last = receiver.receive(wait);
      if (!std::holds_alternative<Message>(last)) fail_unexpected_message();
      remote_->on_receipt(expect<msg::CacheReceipt>(unless_refused(std::get<Message>(last))));
      take({bytes, chunk.digest, compressed, delta});
    };
    std::size_t left = 0;
    for (const Stretch& stretch : stretches) left += stretch.lengths.size();
    Batch rest;
    for (const Stretch& stretch : stretches) {
      for (const std::uint32_t length : stretch.lengths) {
        const bool has_receipt = --left == 0 && remote_->on_receipt;
        take_next(receiver, rest, stretch, part, length, has_receipt ? take_after_receipt : take,
                  wait);
      }
    }
    if (!rest.headers.empty()) fail_unexpected_message();
  }

  // `rest` is what is left of the last batch.
  void take_next(BatchReceiver& receiver, Batch& rest, const Stretch& stretch, Part part,
                 std::uint32_t length, const TakeChunk& take, const WaitLimits& wait) {
    if (rest.headers.empty()) {
      auto next = receiver.receive(wait);
      if (auto* message = std::get_if<Message>(&next)) {
        const Message reply = unless_refused(std::move(*message));
        const auto* served = std::get_if<msg::Served>(&reply);
        if (served == nullptr || part != Part::digest) fail_unexpected_message();
        take({.digest = served->digest});
        return;
      }
      rest = std::get<Batch>(std::move(next));
      std::ranges::reverse(rest.headers);
    }
    if (rest.headers.empty() || part == Part::digest) fail_unexpected_message();
    const ChunkHeader header = rest.headers.back();
    const auto payload =
        std::exchange(rest.payload, rest.payload.subspan(header.length)).first(header.length);
    rest.headers.pop_back();
    if (header.encoding == Encoding::delta && part == Part::delta && !payload.empty()) {
      take({.digest = header.digest, .delta = payload});
      return;
    }
    const auto plain =
        decode_chunk(header.encoding, payload, false, cursor_.compressor, cursor_.buffer(length));
    if (!plain || digest_of(*plain) != header.digest) {
      fail_at(ErrorCode::corrupt, stretch.pin.key, "a chunk came damaged",
              "check the memory and network cards of both hosts");
    }
    take({*plain, header.digest,
          header.encoding == Encoding::compressed ? payload : std::span<const char>()});
  }

  std::shared_ptr<Remote> remote_;
  std::unique_ptr<Line> idle_;
  Clock::time_point idle_since_;
  std::optional<msg::DeltaRequest> deltas_;
  Cursor cursor_;
  Meter::Sleep sleep_;  // since `headroom_` was found
  Headroom headroom_ = Headroom::ample;
};

class RemoteOrigin final : public Origin {
 public:
  RemoteOrigin(std::shared_ptr<Remote> remote, bool gives_digests)
      : Origin(remote->name), remote_(std::move(remote)), has_digests_(gives_digests) {}

  [[nodiscard]] bool gives_digests() const override { return has_digests_; }
  // A proxy's streams each wait for an origin that is far away.
  [[nodiscard]] std::size_t usual_streams() const override {
    return std::max<std::size_t>(has_digests_ ? 4 : 8, remote_->transports->cards_towards(false));
  }

  Catalog list(const Selection& selection, const WaitLimits& wait) override {
    return persist(Backoff(wait.silence), wait, [&] {
      return talking_to(name(), remote_->dial, wait,
                        [&](const auto& dial) { return browse(dial(), selection, wait); });
    });
  }

  std::unique_ptr<OriginReader> open() override { return std::make_unique<RemoteReader>(remote_); }

 private:
  [[nodiscard]] Catalog browse(const Channel& channel, const Selection& selection,
                               const WaitLimits& wait) const {
    channel.send(msg::Browse{remote_->root, selection.include, selection.exclude, selection.only},
                 wait);
    for (CatalogReader reader;;) {
      const Message reply = unless_refused(channel.receive(limits::kMessageBytes, wait));
      if (const auto* warning = std::get_if<msg::Warning>(&reply)) {
        selection.warn(warning->text);
      } else if (auto catalog = reader.take(reply, channel.version())) {
        catalog->replicas.resize(1);
        catalog->replicas.front().source = 0;
        return std::move(*catalog);
      }
    }
  }

  std::shared_ptr<Remote> remote_;
  bool has_digests_;
};

}  // namespace

std::shared_ptr<Origin> make_remote_origin(
    std::string name, std::string root, Dial dial, bool gives_digests,
    std::shared_ptr<Transports> transports,
    std::function<void(const msg::CacheReceipt&)> on_receipt) {
  std::shared_ptr<Remote> remote(new Remote{std::move(name), std::move(root), std::move(dial),
                                            std::move(transports), std::move(on_receipt)});
  return std::make_shared<RemoteOrigin>(std::move(remote), gives_digests);
}

Dial dial_agent(std::string host, std::uint16_t port, std::function<std::string()> token,
                bool tls) {
  return dial_agent(std::bind_front(find_endpoints, std::move(host), port), std::move(token), tls);
}

Dial dial_agent(std::function<std::vector<Endpoint>(const WaitLimits&)> find,
                std::function<std::string()> token, bool tls) {
  return [find = std::move(find), token = std::move(token), tls,
          is_open = std::make_shared<std::atomic<bool>>(false)](const WaitLimits& wait) {
    const WaitLimits short_limits{std::min(wait.silence, kTimeToConnect), wait.watchdog,
                                  wait.check};
    const auto endpoints = find(short_limits);
    const auto dial = [&](std::optional<std::string> secret) {
      return dial_channel(endpoints,
                          {.token = std::move(secret),
                           .job = Greeting::kAnyJob,
                           .tls = tls,
                           .versions = kAgentVersions},
                          {.purpose = Purpose::origin}, short_limits);
    };
    if (*is_open || !token) return dial(std::nullopt);
    try {
      return dial(token());
    } catch (const Failure& refusal) {
      if (tls || refusal.error().code != ErrorCode::auth) throw;
      try {
        Channel channel = dial(std::nullopt);
        *is_open = true;
        return channel;
      } catch (const Failure&) {
        throw refusal;
      }
    }
  };
}

}  // namespace weightcast
