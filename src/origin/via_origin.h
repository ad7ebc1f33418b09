#pragma once

#include <map>
#include <mutex>

#include "origin/remote.h"
#include "origin/sources.h"

namespace weightcast {

// `given`, or else WEIGHTCAST_VIA. Empty if neither is set.
std::string find_via(const std::string& given);

// Has each connection use the agent's cache for `source`. Secrets go only over loopback or TLS:
// elsewhere this user's Hub token is left out, and an address that holds one is refused.
Dial dial_cache(Dial agent, msg::UseCache use, const std::string& source);

// A source as an agent's cache gives it. Both have the same pins, so once the agent fails in any
// way, the rest comes from the source itself.
class ViaOrigin final : public Origin {
 public:
  // Throws Failure (usage).
  ViaOrigin(const std::string& source, std::shared_ptr<Origin> direct, const std::string& via,
            const AgentAccess& agents, const TransferOptions& options);

  [[nodiscard]] std::string identity() const override { return direct_->identity(); }
  [[nodiscard]] std::size_t usual_streams() const override;
  // Under --hf-cache, the catalog is laid out as the cache already.
  Catalog list(const Selection& selection, const WaitLimits& wait) override;
  std::unique_ptr<OriginReader> open() override;

  [[nodiscard]] Provenance provenance() const;
  // Once, after a read has given the agent up.
  std::optional<std::string> take_warning();
  // Where the agent keeps this file, on its own machine. Empty if it has not said.
  [[nodiscard]] std::string copy_of(const Pin& pin) const;

 private:
  class Reader;
  struct Receipts;

  // Returns what to tell the user, unless it had been given up before.
  std::optional<std::string> give_up_agent(const Error& error);

  std::shared_ptr<Origin> direct_;
  std::string via_;
  bool as_hub_cache_;
  std::shared_ptr<Receipts> receipts_;
  std::shared_ptr<Origin> agent_;
  std::atomic<bool> goes_direct_ = false;
  std::atomic<bool> agent_may_return_ = false;
  std::atomic<bool> has_warned_ = false;
};

}  // namespace weightcast
