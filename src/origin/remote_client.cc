#include <mutex>

#include "base/fail.h"
#include "base/strings.h"
#include "core/limits.h"
#include "origin/remote.h"
#include "wire/catalog_pages.h"

namespace weightcast {
namespace {

// Carries a Refusal past the handler that takes other failures for the connection's.
struct Refused {
  msg::Refusal refusal;
};

Message next_reply(const Channel& channel, const Patience& patience) {
  Message message = channel.receive(limits::kMessageBytes, patience);
  if (auto* refusal = std::get_if<msg::Refusal>(&message)) throw Refused{std::move(*refusal)};
  return message;
}

// Names the origin, and says whether another try may help. `talk` dials through its argument.
template <class Talk>
auto talking_to(const std::string& name, const Dial& dial, const Patience& patience,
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
      Channel channel = dial(patience);
      dialling = false;
      return channel;
    });
  } catch (const Refused& refused) {
    Error error = named(refused.refusal.error);
    if (const auto pause = refused.refusal.throttled)
      throw Setback(Setback::Kind::throttled, std::move(error), *pause);
    if (refused.refusal.general) throw Setback(Setback::Kind::broken, std::move(error));
    if (error.code != ErrorCode::source_changed && error.code != ErrorCode::auth)
      error.code = ErrorCode::source;
    throw Failure(std::move(error));
  } catch (const Failure& failure) {
    Error error = failure.error();
    if (error.remedy.empty())
      error.remedy = "check that weightcast is running there, and the way to its port";
    if (error.code == ErrorCode::network)
      throw Setback(dialling ? Setback::Kind::unreachable : Setback::Kind::silent, named(error));
    if (dialling && error.code != ErrorCode::cancelled) throw Failure(named(error));
    if (error.code == ErrorCode::corrupt || error.code == ErrorCode::protocol)
      throw Setback(Setback::Kind::garbled, named(error));
    throw;
  }
}

class RemoteReader final : public OriginReader {
 public:
  RemoteReader(std::string name, std::string root, Dial dial)
      : name_(std::move(name)), root_(std::move(root)), dial_(std::move(dial)) {}

  void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
            const Patience& patience) override {
    // Taken out, so that a failure leaves no half-read connection behind.
    std::optional<Channel> channel = std::exchange(idle_, std::nullopt);
    talking_to(name_, dial_, patience, [&](const auto& dial) {
      // The other end hangs up on the idle.
      if (!channel || Clock::now() - idle_since_ > kTimeToConnect) channel = dial();
      channel->send(msg::Read{root_, part, stretches}, patience);
      for (const Stretch& stretch : stretches) {
        for (const std::uint32_t length : stretch.lengths) {
          const Message reply = next_reply(*channel, patience);
          const auto* served = std::get_if<msg::Served>(&reply);
          if (served == nullptr) fail_unexpected_message();
          buffer_.resize(part == Part::bytes ? length : 0);
          channel->read(buffer_, patience);
          if (part == Part::bytes && digest_of(buffer_) != served->digest) {
            fail_at(ErrorCode::corrupt, stretch.pin.key, "a chunk came damaged",
                    "check the memory and network cards of both hosts");
          }
          take(buffer_, served->digest);
        }
      }
    });
    idle_ = std::move(channel);
    idle_since_ = Clock::now();
  }

 private:
  std::string name_;
  std::string root_;
  Dial dial_;
  std::optional<Channel> idle_;
  Clock::time_point idle_since_;
  std::vector<char> buffer_;
};

class RemoteOrigin final : public Origin {
 public:
  RemoteOrigin(std::string name, std::string root, Dial dial, bool vouches)
      : Origin(std::move(name)),
        root_(std::move(root)),
        dial_(std::move(dial)),
        vouches_(vouches) {}

  [[nodiscard]] bool vouches() const override { return vouches_; }
  // A proxy's streams each wait for an origin that is far away.
  [[nodiscard]] std::size_t usual_streams() const override { return vouches_ ? 4 : 8; }

  Catalog list(const Selection& selection, const Patience& patience) override {
    return persist(Backoff(patience.silence), patience, [&] {
      return talking_to(name(), dial_, patience,
                        [&](const auto& dial) { return browse(dial(), selection, patience); });
    });
  }

  std::unique_ptr<OriginReader> open() override {
    return std::make_unique<RemoteReader>(name(), root_, dial_);
  }

 private:
  [[nodiscard]] Catalog browse(const Channel& channel, const Selection& selection,
                               const Patience& patience) const {
    channel.send(msg::Browse{root_, selection.include, selection.exclude, selection.only},
                 patience);
    for (CatalogReader reader;;) {
      const Message reply = next_reply(channel, patience);
      if (const auto* warning = std::get_if<msg::Warning>(&reply)) {
        selection.warn(warning->text);
      } else if (auto catalog = reader.take(reply)) {
        catalog->replicas.resize(1);
        return std::move(*catalog);
      }
    }
  }

  std::string root_;
  Dial dial_;
  bool vouches_;
};

}  // namespace

std::shared_ptr<Origin> make_remote_origin(std::string name, std::string root, Dial dial,
                                           bool vouches) {
  return std::make_shared<RemoteOrigin>(std::move(name), std::move(root), std::move(dial), vouches);
}

Dial dial_agent(std::string host, std::uint16_t port, std::function<std::string()> token) {
  return [host = std::move(host), port, token = std::move(token),
          is_open = std::make_shared<std::atomic<bool>>(false)](const Patience& patience) {
    const Patience short_patience{std::min(patience.silence, kTimeToConnect), patience.activity,
                                  patience.check};
    const auto endpoints = find_endpoints(host, port, short_patience);
    const auto dial = [&](std::optional<std::string> secret) {
      return dial_channel(endpoints, {.token = std::move(secret), .job = Greeting::kAnyJob},
                          {.purpose = Purpose::origin}, short_patience);
    };
    if (*is_open || !token) return dial(std::nullopt);
    try {
      return dial(token());
    } catch (const Failure& refusal) {
      if (refusal.error().code != ErrorCode::auth) throw;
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
