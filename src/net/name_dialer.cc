#include "net/name_dialer.h"

#include "base/fail.h"
#include "net/addresses.h"

namespace weightcast {

NameDialer::NameDialer(EventLoop& loop, const Credentials& credentials, Target target,
                       const Introduction& introduction, Seconds timeout, Dialer::Handlers handlers)
    : scope_(loop) {
  const auto dial = [=, this, &loop, handlers = std::move(handlers)](
                        std::vector<Endpoint> endpoints, const std::optional<Error>& unknown) {
    if (endpoints.empty() && unknown) {
      handlers.on_failed(*unknown);
    } else {
      dialer_.emplace(loop, credentials, std::move(endpoints), introduction, timeout, handlers);
    }
  };
  if (target.hosts.empty()) {
    dial(std::move(target.known), std::nullopt);
    return;
  }
  loop.run_blocking([dial, target = std::move(target), post = scope_.poster()] {
    std::vector<std::string> ips;
    std::optional<Error> unknown;
    for (const std::string& host : target.hosts) {
      try {
        std::ranges::move(resolve_host(host), std::back_inserter(ips));
      } catch (const std::exception&) {
        if (!unknown) unknown = current_error();
      }
    }
    std::vector<Endpoint> endpoints = target.known;
    for (const std::uint16_t port : target.ports) {
      for (const std::string& ip : ips) endpoints.push_back({.ip = ip, .port = port});
    }
    post([dial, endpoints, unknown] { dial(endpoints, unknown); });
  });
}

}  // namespace weightcast
