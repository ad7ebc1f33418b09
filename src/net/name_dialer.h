#pragma once

#include "net/dialer.h"

namespace weightcast {

// A Dialer that first looks up its hosts, on a worker. The rule in base/scheduler.h holds.
class NameDialer : Pinned {
 public:
  struct Target {
    std::vector<Endpoint> known;  // which are tried first
    std::vector<std::string> hosts;
    std::vector<std::uint16_t> ports;  // on each of those
  };

  // If there is no endpoint at all, the failure is that of the first lookup.
  NameDialer(EventLoop& loop, const Credentials& credentials, Target target,
             const Introduction& introduction, Seconds timeout, Dialer::Handlers handlers);

  [[nodiscard]] bool found_an_address() const { return dialer_.has_value(); }
  [[nodiscard]] bool was_refused() const { return dialer_ && dialer_->was_refused(); }

 private:
  std::optional<Dialer> dialer_;
  Scope scope_;
};

}  // namespace weightcast
