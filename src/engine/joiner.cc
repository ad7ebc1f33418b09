#include "engine/joiner.h"

#include <algorithm>

#include "base/fail.h"
#include "net/addresses.h"

namespace weightcast {
namespace {

constexpr Seconds kTimeToDial{10};
// The pause grows with the wait, so a rank 0 that is a moment late costs only a moment.
constexpr Seconds kShortestPause{0.002};
constexpr Seconds kLongestPause{0.5};
// Enough for a resolver's hiccup. After that, the name is taken to be misspelt.
constexpr Seconds kLookupTimeout{3};

}  // namespace

Joiner::Joiner(const HostContext& context, Seconds first_pause, Handlers handlers)
    : context_(context),
      handlers_(std::move(handlers)),
      pause_(context.loop),
      scope_(context.loop) {
  pause_.after(first_pause, [this] { find(); });
}

void Joiner::find() {
  const Membership& membership = context_.membership;
  if (membership.coordinator_contact) {
    dial(rank_endpoints(context_.self.contact, *membership.coordinator_contact));
    return;
  }
  context_.loop.run_blocking([this, host = membership.coordinator,
                              ports = membership.coordinator_ports, post = scope_.poster()] {
    try {
      std::vector<Endpoint> endpoints;
      for (const std::string& ip : resolve_host(host)) {
        for (const std::uint16_t port : ports) endpoints.push_back({.ip = ip, .port = port});
      }
      post([this, endpoints] { dial(endpoints); });
    } catch (const std::exception&) {
      post([this, error = current_error()] { on_unknown_host(error); });
    }
  });
}

void Joiner::on_unknown_host(const Error& error) {
  if (context_.membership.name_may_appear_later || Clock::now() - began_ < kLookupTimeout) {
    try_again(error);
  } else {
    std::exchange(handlers_, {}).on_refused(error);
  }
}

void Joiner::dial(std::vector<Endpoint> endpoints) {
  dialer_ = std::make_unique<Dialer>(
      context_.event_loop, context_.membership.credentials, std::move(endpoints),
      Introduction{.purpose = Purpose::join, .from = context_.rank}, kTimeToDial,
      Dialer::Handlers{.on_connected = handlers_.on_connected,
                       .on_failed = [this](const Error& error) {
                         if (error.code == ErrorCode::network) {
                           try_again(error);
                           return;
                         }
                         Error refusal = error;
                         refusal.cause = "cannot join rank 0 at " + error.cause;
                         std::exchange(handlers_, {}).on_refused(refusal);
                       }});
}

void Joiner::try_again(const Error& error) {
  last_error_ = error;
  const Seconds waited = Clock::now() - began_;
  // A rank 0 that has sent its addresses is listening already, so it will not turn up later.
  if (context_.membership.coordinator_contact && waited > context_.options.peer_timeout) {
    std::exchange(handlers_, {}).on_refused(trouble());
    return;
  }
  pause_.after(std::clamp(waited / 8, kShortestPause, kLongestPause), [this] { find(); });
}

Error Joiner::trouble() const {
  Error error = last_error_.value_or(make_error(ErrorCode::network, "no answer", ""));
  error.cause = fmt::format("rank 0 was not reached on {} ({})", context_.membership.coordinator,
                            error.cause);
  if (!error.remedy.empty()) return error;
  const Membership& membership = context_.membership;
  if (membership.coordinator_contact) {
    error.remedy =
        "every member must be able to connect back to rank 0, so run it inside their "
        "network, and open --port-range in any firewall";
  } else if (!membership.coordinator_variable.empty()) {
    error.remedy = fmt::format(
        "check that it is running and that no firewall is in the way; if {} is not its host, pass "
        "--coordinator HOST",
        membership.coordinator_variable);
  } else {
    error.remedy =
        "check that it is running, that the address is its own, and that no firewall is in the way";
  }
  return error;
}

}  // namespace weightcast
