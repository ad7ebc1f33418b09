#include "origin/via_origin.h"

#include "base/system.h"
#include "net/addresses.h"
#include "origin/web/hub_settings.h"
#include "wire/v1.h"

namespace weightcast {
namespace {

// An agent that is waiting for bytes gives a sign of life each second.
constexpr Seconds kLongestSilenceOfCache{10};

WaitLimits limits_for_cache(const WaitLimits& wait) {
  return {std::min(wait.silence, kLongestSilenceOfCache), wait.watchdog, wait.check};
}

}  // namespace

std::string find_via(const std::string& given) {
  return given.empty() ? environment_variable("WEIGHTCAST_VIA").value_or("") : given;
}

Dial dial_cache(Dial agent, msg::UseCache use, const std::string& source) {
  return [agent = std::move(agent), use = std::move(use), source](const WaitLimits& wait) {
    Channel channel = agent(wait);
    if (channel.version() == v1::kVersion)
      fail(ErrorCode::protocol, "the agent is of release 0.1.0, which has no cache", "upgrade it");
    const bool is_private = channel.is_loopback() || channel.is_encrypted();
    if (without_secrets(source) != source && !is_private)
      fail(ErrorCode::auth, "the address has a login or a query, which would travel in plain text",
           "pass --tls, or use an agent on localhost");
    msg::UseCache opening = use;
    if (is_hub_source(source) && is_private) opening.hub_token = hub_token().text;
    opening.s3_endpoint = s3_endpoint_for(source);
    channel.send(opening, wait);
    return channel;
  };
}

struct ViaOrigin::Receipts {
  void add(const msg::CacheReceipt& receipt) {
    const std::scoped_lock lock(mutex);
    provenance += receipt.provenance;
    for (const auto& [key, path] : receipt.copies) copies[key] = path;
  }

  std::mutex mutex;
  Provenance provenance;
  std::map<std::string, std::string> copies;
  std::optional<std::string> warning;
};

class ViaOrigin::Reader final : public OriginReader {
 public:
  explicit Reader(std::shared_ptr<ViaOrigin> origin) : origin_(std::move(origin)) {}

  void read(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
            const WaitLimits& wait) override {
    if (!origin_->goes_direct_) {
      read_from_agent(stretches, part, take, wait);
      return;
    }
    agent_.reset();
    if (!direct_) direct_ = origin_->direct_->open();
    const auto counted = [&](const ReadChunk& chunk) {
      origin_->receipts_->add({{.origin = chunk.bytes.size()}});
      take(chunk);
    };
    try {
      direct_->read(stretches, part, counted, wait);
    } catch (const RetryableError& failure) {
      // A pod may have no way out but its agent, which may be being replaced.
      if (failure.kind != RetryableError::Kind::unreachable || !origin_->agent_may_return_) throw;
      origin_->goes_direct_ = false;
      throw RetryableError(RetryableError::Kind::silent, failure.error());
    }
  }

 private:
  void read_from_agent(const std::vector<Stretch>& stretches, Part part, const TakeChunk& take,
                       const WaitLimits& wait) {
    if (!agent_) agent_ = origin_->agent_->open();
    bool is_taking = false;
    const auto watched = [&](const ReadChunk& chunk) {
      is_taking = true;
      take(chunk);
      is_taking = false;
    };
    try {
      agent_->read(stretches, part, watched, limits_for_cache(wait));
    } catch (const Failure& failure) {
      if (is_taking || failure.error().code == ErrorCode::cancelled) throw;
      origin_->agent_may_return_ = dynamic_cast<const RetryableError*>(&failure) != nullptr;
      if (auto warning = origin_->give_up_agent(failure.error())) {
        const std::scoped_lock lock(origin_->receipts_->mutex);
        origin_->receipts_->warning = std::move(warning);
      }
      // Which has the rest asked for again, and counts against no source.
      fail(ErrorCode::cancelled, "the agent is no longer asked", "");
    }
  }

  std::shared_ptr<ViaOrigin> origin_;
  std::unique_ptr<OriginReader> agent_;
  std::unique_ptr<OriginReader> direct_;
};

ViaOrigin::ViaOrigin(const std::string& source, std::shared_ptr<Origin> direct,
                     const std::string& via, const AgentAccess& agents,
                     const TransferOptions& options)
    : Origin(direct->name()),
      direct_(std::move(direct)),
      via_(via),
      as_hub_cache_(options.hf_cache),
      receipts_(std::make_shared<Receipts>()) {
  const HostPort agent = parse_host_port(via);
  const Dial dial = dial_cache(
      dial_agent(agent.host, agent.port.value_or(kAgentPort), agents.token, agents.tls),
      {random_number(), options.include, options.exclude, as_hub_cache_, options.request_payer},
      source);
  agent_ = make_remote_origin(name(), source, dial, false, agents.transports,
                              std::bind_front(&Receipts::add, receipts_));
}

std::size_t ViaOrigin::usual_streams() const {
  return (goes_direct_ ? direct_ : agent_)->usual_streams();
}

std::optional<std::string> ViaOrigin::give_up_agent(const Error& error) {
  goes_direct_ = true;
  if (has_warned_.exchange(true)) return std::nullopt;
  return fmt::format("going to the origin, without the agent at {}: {}{}", via_, error.cause,
                     error.remedy.empty() ? "" : "; " + error.remedy);
}

Catalog ViaOrigin::list(const Selection& selection, const WaitLimits& wait) {
  try {
    if (!goes_direct_) return agent_->list(selection, limits_for_cache(wait));
  } catch (const Failure& failure) {
    wait.check();
    if (const auto warning = give_up_agent(failure.error())) selection.warn(*warning);
  }
  const Catalog catalog = direct_->list(selection, wait);
  return as_hub_cache_ ? as_hub_cache(catalog, *direct_) : catalog;
}

std::unique_ptr<OriginReader> ViaOrigin::open() {
  return std::make_unique<Reader>(std::static_pointer_cast<ViaOrigin>(shared_from_this()));
}

Provenance ViaOrigin::provenance() const {
  const std::scoped_lock lock(receipts_->mutex);
  return receipts_->provenance;
}

std::optional<std::string> ViaOrigin::take_warning() {
  const std::scoped_lock lock(receipts_->mutex);
  return std::exchange(receipts_->warning, std::nullopt);
}

std::string ViaOrigin::copy_of(const Pin& pin) const {
  const std::scoped_lock lock(receipts_->mutex);
  const auto found = receipts_->copies.find(pin.key);
  return found == receipts_->copies.end() ? "" : found->second;
}

}  // namespace weightcast
